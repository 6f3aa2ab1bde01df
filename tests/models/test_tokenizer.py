import json

import pytest

from rltui_engine.findings import Refusal
from rltui_engine.models.files import model_folder
from rltui_engine.models.tokenizer import load_tokenizer
from tests.support.data import byte_tokenizer, config_with
from tests.support.tiny_models import END_ID, START_ID, VOCABULARY, write_tokenizer

# Uses everything that transformers adds to Jinja.
TEMPLATE = """{{ bos_token }}{% if tools is not none %}never{% endif %}
{% for message in messages %}
    {% if message.role == 'system' and not keep_system %}{% continue %}{% endif %}
    {% generation %}{{ message | tojson }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}{{ strftime_now('%Y') }}:{% endif %}"""
CHAT = [{"role": "system", "content": "Be <brief>."}, {"role": "user", "content": "Café  12½?\n"}]


@pytest.fixture(scope="module")
def model_with_bos(tmp_path_factory):
    from tokenizers import Tokenizer, processors

    folder = tmp_path_factory.mktemp("model")
    write_tokenizer(folder)
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.post_processor = processors.TemplateProcessing("<|start|> $A", None, [("<|start|>", START_ID)])
    backend.enable_truncation(4)
    backend.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|start|>",
        "eos_token": "<|end|>",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text('{"model_type": "llama", "eos_token_id": 10}')
    (folder / "generation_config.json").write_text(f'{{"eos_token_id": [{END_ID}, 11]}}')
    return folder


@pytest.mark.slow
def test_chat_and_plain_prompts_agree_with_transformers_and_have_one_bos(model_with_bos):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(model_with_bos)
    for arguments in ({}, {"keep_system": True}):
        settings = {"model__chat_template": TEMPLATE, "model__chat_template_args": arguments}
        chat = load_tokenizer(config_with(model__name=str(model_with_bos), **settings).model)
        wanted = reference.apply_chat_template(
            CHAT, chat_template=TEMPLATE, add_generation_prompt=True, **arguments
        )
        assert chat.encode([chat.render(CHAT)]) == [wanted["input_ids"]]
        assert wanted["input_ids"].count(START_ID) == 1
    plain = load_tokenizer(config_with(model__name=str(model_with_bos)).model)
    assert (
        plain.encode(["Two and two", "<|start|>Two and two"]) == [reference("Two and two")["input_ids"]] * 2
    )
    assert plain.eos_ids == (END_ID, 10, 11)


@pytest.mark.slow
def test_a_damaged_tokenizer_is_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "tokenizer.json").write_text('{"version": ')
    with pytest.raises(Refusal, match=r"Can't load .* tokenizer"):
        load_tokenizer(config_with(model__name=str(tmp_path)).model)


def test_decoding_skips_special_tokens_and_the_padded_vocabulary(tmp_path):
    tokenizer = byte_tokenizer(tmp_path / "model")
    ids = [*tokenizer.encode_response("hé"), VOCABULARY - 1, END_ID]
    assert tokenizer.decode(ids) == "hé"
    assert tokenizer.decode(ids, keep_special=True) == "hé<|end|>"


def test_a_last_assistant_turn_is_continued(tmp_path):
    messages = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": "<think>"}]
    assert byte_tokenizer(tmp_path / "model").render(messages) == "<|start|>uGo<|end|><|start|>a<think>"


@pytest.mark.parametrize(("template", "says"), [("{% for %}", "Line 1"), ("/no/such.jinja", "Can't read")])
def test_a_bad_chat_template_is_refused(tmp_path, template, says):
    with pytest.raises(Refusal, match=says):
        byte_tokenizer(tmp_path / "model", chat_template=template)


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({}, "no config.json"),
        ({"adapter_config.json": "{}"}, "LoRA adapter"),
        ({"config.json": "{}"}, "no tokenizer"),
        ({"config.json": "{}", "tokenizer.json": "{}"}, "no weights"),
        (
            {
                "config.json": "{}",
                "vocab.json": "",
                "model.safetensors.index.json": '{"weight_map": {"w": "b"}}',
            },
            "no b, which its index lists",
        ),
    ],
)
def test_an_incomplete_folder_says_what_it_lacks(tmp_path, files, says):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(Refusal, match=says):
        model_folder(config_with(model__name=str(tmp_path)).model, "weights")
