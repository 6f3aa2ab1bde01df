import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.config.schema import ModelConfig
from rltui_engine.encoding import UNICODE, decode
from rltui_engine.findings import Refusal
from rltui_engine.models.tokenizer import own_template


@given(
    text=st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_unicode_is_never_taken_for_windows_1252(text, encoding):
    assert str(decode(text.encode(encoding), (*UNICODE, "cp1252"))) == text


def test_a_chat_template_is_read_as_windows_saves_it(tmp_path):
    file = tmp_path / "chat.jinja"
    model = ModelConfig(chat_template=str(file))
    file.write_bytes("é\r\n{{ messages }}".encode("utf-16"))
    assert own_template(model) == "é\n{{ messages }}"
    file.write_bytes("é".encode("cp1252"))
    with pytest.raises(Refusal, match="save it as UTF-8"):
        own_template(model)
