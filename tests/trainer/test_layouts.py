"""Each family's files are read, and written back, as their makers publish them."""

import json
import shutil

import numpy as np
import pytest

from rltui_engine.findings import Refusal
from rltui_engine.samples import Episode, Sample, Sampling
from tests.support.engine import engine_config, loaded_workers, policy_weights, relative_error
from tests.support.tiny_models import RECENT_FAMILIES, load_model, write_model

pytestmark = pytest.mark.slow

PROMPT, RESPONSE = [5, 6, 7, 8, 9, 10, 11], [20, 21, 22, 23, 24]


def logprobs_of(model):
    import torch

    with torch.no_grad():
        logits = model.eval()(input_ids=torch.tensor([PROMPT + RESPONSE])).logits[0, len(PROMPT) - 1 : -1]
    return pytest.approx(logits.log_softmax(-1)[range(len(RESPONSE)), RESPONSE].numpy(), abs=1e-4)


def trainers_logprobs(workers, kind="old_logprobs"):
    episode = Episode(Sample(PROMPT, RESPONSE, [0.0] * len(RESPONSE)))
    workers.trainer.annotate([episode], [kind])
    return getattr(episode, kind)


def train_and_save(workers, checkpoint):
    workers.learn(workers.generate([(PROMPT, [0, 1, 2, 3])], Sampling(4, 1.0)), [[0, 1, 0, 1]])
    workers.group.call("save", checkpoint)
    return trainers_logprobs(workers)


def tensors_in(folder):
    from safetensors.torch import load_file

    return {key: each for file in folder.glob("*.safetensors") for key, each in load_file(file).items()}


def export(*arguments, **options):
    from rltui_engine.trainer.export import export

    export(*arguments, **options)
    return arguments[-1]


def with_adapter(folder, adapter):
    from peft import PeftModel

    return PeftModel.from_pretrained(load_model(folder), adapter)


def write_adapter(base, folder, **options):
    """As supervised fine-tuning leaves one. Returns its log-probabilities."""
    import torch
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    model = get_peft_model(load_model(base), LoraConfig(**{"r": 2, "target_modules": "all-linear"} | options))
    for name, weight in model.named_parameters():
        if weight.requires_grad and "vis" not in name:
            weight.data += 0.02 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return logprobs_of(model)


def stored_model(folder, adapter=None):
    from rltui_engine.compute.skeleton import read_architecture
    from rltui_engine.trainer.stored import StoredModel

    settings = engine_config(folder, 1, {"model.adapter": adapter and str(adapter)}).model
    return StoredModel(folder, read_architecture(folder, settings, 0), settings)


def loaded_in_parts(folder, adapter=None):
    """The text model, from the rows that two ranks would read."""
    import torch
    from transformers import AutoModelForCausalLM

    stored, weights = stored_model(folder, adapter), {}
    for name, like in stored.wanted.items():
        cuts = [slice(0, len(like) // 2), slice(len(like) // 2, len(like))][len(like) == 1 :]
        weights[name] = torch.cat([stored.read(name, rows) for rows in cuts])
    model = AutoModelForCausalLM.from_config(stored.model.config, attn_implementation="eager")
    model.load_state_dict(weights)
    return logprobs_of(model).expected


@pytest.mark.parametrize("family", RECENT_FAMILIES)
def test_a_family_loads_resumes_and_exports_as_published(tiny_model, tmp_path, family):
    source, checkpoint = tiny_model(family), tmp_path / "checkpoint"
    config = engine_config(source, 2)
    workers, original = loaded_workers(config), logprobs_of(load_model(source))
    assert trainers_logprobs(workers) == original
    trained = train_and_save(workers, checkpoint)
    assert trained != original

    weights = workers.group.run(policy_weights)[0]
    resumed = loaded_workers(engine_config(source, 1), "train", checkpoint)
    assert relative_error(resumed.group.run(policy_weights)[0], weights) == 0

    exported = export(config.model, checkpoint, tmp_path / "model")
    assert trained == logprobs_of(load_model(exported))
    before, after = tensors_in(source), tensors_in(exported)
    assert {key: each.shape for key, each in after.items()} == {
        key: each.shape for key, each in before.items()
    }
    assert all(after[key].equal(each) for key, each in before.items() if "vis" in key or "mtp." in key)


@pytest.mark.parametrize("family", RECENT_FAMILIES)
def test_a_family_trains_an_adapter_that_peft_loads(tiny_model, tmp_path, family):
    source, checkpoint = tiny_model(family), tmp_path / "checkpoint"
    config = engine_config(source, 1, {"model.lora_rank": 2, "train.lr": 1e-2})
    trained = train_and_save(loaded_workers(config), checkpoint)
    assert trained != logprobs_of(load_model(source))
    assert trained == logprobs_of(load_model(export(config.model, checkpoint, tmp_path / "model")))
    adapter = export(config.model, checkpoint, tmp_path / "adapter", adapter=True)
    assert trained == logprobs_of(with_adapter(source, adapter))
    assert not [key for key in tensors_in(adapter) if ".experts." in key or ".gate." in key or "vis" in key]


def test_a_rank_touches_only_its_own_experts(tiny_model):
    stored = stored_model(tiny_model("mixtral"))
    expected = stored.read("model.layers.0.mlp.experts.gate_up_proj")[2:]
    for key in [key for key in stored._tensors if ".experts.0." in key or ".experts.1." in key]:
        del stored._tensors[key]
    assert stored.read("model.layers.0.mlp.experts.gate_up_proj", slice(2, 4)).equal(expected)


@pytest.mark.parametrize("form", ["fused", "shards", "pickle"])
def test_other_forms_of_a_checkpoint_keep_their_form(tiny_model, tmp_path, form):
    import torch

    model, source = load_model(tiny_model("qwen3_5_moe")), tmp_path / "source"
    shutil.copytree(tiny_model("qwen3_5_moe"), source, ignore=shutil.ignore_patterns("*.safetensors"))
    (source / "preprocessor_config.json").write_text("{}")
    if form == "pickle":
        torch.save(model.state_dict(), source / "pytorch_model.bin")
    else:
        model.save_pretrained(source, save_original_format=form == "shards", max_shard_size="200KB")
    config = engine_config(source)
    workers = loaded_workers(config)
    assert trainers_logprobs(workers) == logprobs_of(model)
    trained = train_and_save(workers, tmp_path / "checkpoint")
    exported = export(config.model, tmp_path / "checkpoint", tmp_path / "model")
    assert trained == logprobs_of(load_model(exported))
    assert tensors_in(exported).keys() == (tensors_in(source) or model.state_dict()).keys()
    assert (exported / "preprocessor_config.json").exists()


@pytest.mark.parametrize("has_head", [False, True])
def test_the_files_decide_where_a_wrapper_and_its_text_model_disagree_on_tying(tmp_path, has_head):
    folder = write_model(tmp_path, "mistral3", tie_word_embeddings=not has_head)
    expected, config = logprobs_of(load_model(folder)), json.loads((folder / "config.json").read_text())
    config["tie_word_embeddings"], config["text_config"]["tie_word_embeddings"] = True, False
    (folder / "config.json").write_text(json.dumps(config))
    assert loaded_in_parts(folder) == expected


def test_mxfp4_is_unpacked_for_training_and_for_the_export(tiny_model, tmp_path):
    import torch
    from safetensors.torch import save_file

    source, plain = (shutil.copytree(tiny_model("gpt_oss"), tmp_path / name) for name in ("packed", "plain"))
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values, packed, unpacked = torch.cat([values, -values]), tensors_in(source), tensors_in(source)
    for key in [key for key in packed if key.endswith("_proj")]:
        experts, inputs, outputs = packed.pop(key).shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
        powers = torch.randint(-7, -4, codes.shape[:-1])
        packed[f"{key}_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).byte()
        packed[f"{key}_scales"] = (powers + 127).byte()
        unpacked[key] = (values[codes] * 2.0 ** powers[..., None]).flatten(2).mT.contiguous()
    save_file(packed, source / "model.safetensors")
    save_file(unpacked, plain / "model.safetensors")
    published = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(
        json.dumps(published | {"quantization_config": {"quant_method": "mxfp4"}})
    )

    config = engine_config(source, 2)
    workers = loaded_workers(config)
    assert trainers_logprobs(workers) == logprobs_of(load_model(plain))
    trained = train_and_save(workers, tmp_path / "checkpoint")
    exported = export(config.model, tmp_path / "checkpoint", tmp_path / "model")
    assert tensors_in(exported).keys() == unpacked.keys()
    assert trained == logprobs_of(load_model(exported))


def test_a_checkpoint_of_a_whole_wrapper_resumes_and_exports(tiny_model, tmp_path):
    """As release 2b98d44 saved Gemma 3."""
    import torch
    import torch.distributed.checkpoint as dcp

    model = load_model(tiny_model("gemma3"))
    weights = {f"model.{name}": each.detach().mul_(1.1) for name, each in model.named_parameters()}
    moments = {name: {"mean": each / 2, "square": each**2} for name, each in weights.items()}
    counters = {"updates": torch.tensor(3.0).double(), "loss_scale": torch.tensor(1.0).double()}
    state = {"policy": {"weights": weights, "moments": moments} | counters}
    dcp.save(state, checkpoint_id=tmp_path / "checkpoint", no_dist=True)

    config = engine_config(tiny_model("gemma3"), 2)
    workers = loaded_workers(config, "train", tmp_path / "checkpoint")
    assert trainers_logprobs(workers) == logprobs_of(model)
    assert workers.group.call("updates_begun") == [3, 3]
    exported = load_model(export(config.model, tmp_path / "checkpoint", tmp_path / "model"))
    assert logprobs_of(exported).expected == logprobs_of(model)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"use_rslora": True, "rank_pattern": {"q_proj": 3}, "alpha_pattern": {"v_proj": 20}}),
        ("qwen2", {"target_modules": ["q_proj", "embed_tokens", "lm_head"]}),
        ("qwen2", {"modules_to_save": ["lm_head", "norm"]}),
        ("gpt2", {"fan_in_fan_out": True}),
        ("qwen3_moe", {}),
        ("mixtral", {}),
        ("gpt_oss", {"target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}),
        ("qwen3_5", {}),
        ("gemma3", {}),
    ],
    ids=str,
)
def test_an_adapter_changes_the_weights_as_peft_does(tiny_model, tmp_path, family, options):
    expected = write_adapter(tiny_model(family), tmp_path, **options)
    assert loaded_in_parts(tiny_model(family)) != expected
    assert loaded_in_parts(tiny_model(family), tmp_path) == expected


def test_an_adapter_may_know_the_experts_one_by_one(tiny_model, tmp_path):
    import torch
    from safetensors.torch import save_file

    down, up = torch.randn(2, 128), torch.randn(128, 2)
    layer = "base_model.model.model.layers.0.block_sparse_moe.experts.3.w3"
    save_file(
        {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up}, tmp_path / "adapter_model.safetensors"
    )
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "lora_alpha": 4}')
    name = "model.layers.0.mlp.experts.gate_up_proj"
    expected = stored_model(tiny_model("mixtral")).read(name)
    expected[3, 128:] += 2 * up @ down
    np.testing.assert_allclose(stored_model(tiny_model("mixtral"), tmp_path).read(name), expected, atol=1e-5)


def test_an_adapter_that_does_not_fit_is_refused(tiny_model, tmp_path):
    write_adapter(tiny_model("gpt2"), tmp_path / "other", fan_in_fan_out=True)
    with pytest.raises(Refusal, match="Name the model that it was trained on"):
        stored_model(tiny_model(), tmp_path / "other")
    write_adapter(tiny_model(), tmp_path / "untying", modules_to_save=["lm_head"])
    with pytest.raises(Refusal, match="tied"):
        stored_model(tiny_model(), tmp_path / "untying")


@pytest.mark.parametrize("lora_rank", [0, 3])
def test_a_run_starts_from_an_adapter_and_keeps_it_as_its_reference(tiny_model, tmp_path, lora_rank):
    source, checkpoint = tiny_model("qwen2"), tmp_path / "checkpoint"
    start = write_adapter(source, tmp_path / "sft", target_modules=["q_proj", "down_proj"])
    settings = {
        "model.adapter": str(tmp_path / "sft"),
        "model.lora_rank": lora_rank,
        "algorithm.kl_coef": 0.1,
    }
    config = engine_config(source, 2, settings | {"model.lora_targets": ["q_proj", "v_proj"]})
    workers = loaded_workers(config)
    assert trainers_logprobs(workers) == start
    trained = train_and_save(workers, checkpoint)
    assert trained != start

    resumed = loaded_workers(config, "train", checkpoint)
    assert trainers_logprobs(resumed, "reference_logprobs") == start
    assert trainers_logprobs(resumed) == pytest.approx(trained)
    assert trained == logprobs_of(load_model(export(config.model, checkpoint, tmp_path / "model")))
    if lora_rank:
        joined = export(config.model, checkpoint, tmp_path / "adapter", adapter=True)
        assert trained == logprobs_of(with_adapter(source, joined))
