"""The one tokenizer of the check, the driver and the workers. It gives the ids that transformers gives."""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rltui_engine.config.schema import ModelConfig
from rltui_engine.encoding import read_text
from rltui_engine.findings import refuse
from rltui_engine.home import cache_folder
from rltui_engine.models.files import TOKENIZER_FILES, model_folder, read_json

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

_CACHE_VERSION = 2


class PromptTokenizer:
    def __init__(self, saved: Path, folder: Path, model: ModelConfig) -> None:
        from rltui_engine.models.chat import ChatTemplate

        details = json.loads((saved / "details.json").read_bytes())
        own = own_template(model)
        template, for_tools = own or details["chat_template"], None if own else details.get("tool_template")
        variables = details["special_tokens"] | model.chat_template_args
        self._backend = _backend(saved, details["split_special_tokens"])
        self._chat = ChatTemplate(template, variables) if template else None
        self._tool_chat = ChatTemplate(for_tools, variables) if for_tools else self._chat
        self._templates = f"{template}{for_tools}"
        self.response_template: dict[str, Any] | None = details.get("response_template")
        self._bos: str | None = details["special_tokens"].get("bos_token")
        self.eos_ids = _eos_ids(details["eos_id"], folder)
        self.fingerprint = repr((saved.name, template, variables))

    @property
    def has_chat_template(self) -> bool:
        return self._chat is not None

    def render(self, messages: list[dict[str, Any]], tools: Sequence[dict[str, Any]] = ()) -> str:
        """The text that the model sees. Without a chat template, that is the messages' text alone."""
        if chat := self._tool_chat if tools else self._chat:
            return chat.render(messages, tools)
        return "\n\n".join(message["content"] for message in messages)

    def encode(self, prompts: Sequence[str]) -> list[list[int]]:
        """The ids of rendered prompts, with one BOS where the model wants one."""
        return [encoding.ids for encoding in self._encodings(prompts)]

    def count(self, prompts: Sequence[str]) -> list[int]:
        return [len(encoding) for encoding in self._encodings(prompts)]

    def ids_by_token(self) -> dict[str, int]:
        return self._backend.get_vocab()

    def control_tokens(self) -> dict[str, int]:
        """The ids of special tokens, end tokens, and the tags that the template writes as one token."""
        return {
            token.content: number
            for number, token in self._backend.get_added_tokens_decoder().items()
            if token.special
            or number in self.eos_ids
            or (token.content.startswith(("<", "[")) and token.content in self._templates)
        }

    def encode_response(self, text: str) -> list[int]:
        return self._backend.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int], keep_special: bool = False) -> str:
        """Leaves out special tokens, a closing end token, and ids in the padding of the vocabulary."""
        if not keep_special and len(ids) and ids[-1] in self.eos_ids:
            ids = ids[:-1]
        return self._backend.decode(list(ids), skip_special_tokens=not keep_special)

    def pieces(self, ids: Sequence[int], keep_special: bool = False) -> list[str]:
        """The text that each token adds. One that only begins a character adds none."""
        from tokenizers.decoders import DecodeStream

        stream = DecodeStream(skip_special_tokens=not keep_special)
        pieces = [stream.step(self._backend, each) or "" for each in ids]
        if pieces:  # the stream holds back a last character that was cut in two
            pieces[-1] += self._backend.decode(list(ids), not keep_special)[sum(map(len, pieces)) :]
        return pieces

    def _encodings(self, prompts: Sequence[str]) -> list[Encoding]:
        if self._chat:  # a template writes its own special tokens
            return self._backend.encode_batch_fast(prompts, add_special_tokens=False)
        encodings = self._backend.encode_batch_fast(prompts)
        for index, prompt in enumerate(prompts):
            if self._bos and prompt.startswith(self._bos):
                encodings[index] = self._backend.encode(prompt, add_special_tokens=False)
        return encodings


def load_tokenizer(model: ModelConfig) -> PromptTokenizer:
    folder = model_folder(model, "tokenizer")
    try:
        saved = cache_folder() / "tokenizers" / _fingerprint(folder, model.trust_remote_code)
        if not saved.is_dir():
            _serialise(folder, saved, model)
    except OSError as problem:
        message = (
            f"Can't prepare the tokenizer of {model.name}: {problem}. "
            f"If {cache_folder()} is full or read-only, set RLTUI_CACHE to another folder."
        )
        raise refuse("tokenizer-unreadable", message, model.key) from None
    return PromptTokenizer(saved, folder, model)


@lru_cache(maxsize=2)
def _backend(saved: Path, split_special_tokens: bool) -> Tokenizer:
    from tokenizers import Tokenizer

    backend = Tokenizer.from_file(str(saved / "tokenizer.json"))
    backend.encode_special_tokens = split_special_tokens
    return backend


def _fingerprint(folder: Path, with_code: bool) -> str:
    """Covers the files' content, what picks the tokenizer's class, and the installed transformers."""
    config = read_json(folder / "config.json")
    library = importlib.util.find_spec("transformers")
    installed = os.stat(library.origin).st_mtime_ns if library and library.origin else None
    choices = [config.get(key) for key in ("model_type", "tokenizer_class", "auto_map")]
    digest = hashlib.sha256(repr((_CACHE_VERSION, installed, choices, with_code)).encode())
    patterns = (*TOKENIZER_FILES, "*.py") if with_code else TOKENIZER_FILES
    for file in sorted({file for pattern in patterns for file in folder.glob(pattern)}):
        digest.update(file.name.encode() + file.read_bytes())
    return digest.hexdigest()[:32]


def _serialise(folder: Path, saved: Path, model: ModelConfig) -> None:
    saved.parent.mkdir(parents=True, exist_ok=True)
    with open(saved.with_suffix(".lock"), "w") as lock, tempfile.TemporaryDirectory(dir=saved.parent) as work:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the driver and every worker may get here at once
        if saved.is_dir():
            return
        staging = Path(work, "staging")
        staging.mkdir()
        command = [sys.executable, "-P", "-m", "rltui_engine.models.serialise", str(folder), str(staging)]
        command += ["--trust-remote-code"] if model.trust_remote_code else []
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        if done.returncode == 0:
            staging.rename(saved)
            return
    cause = (done.stdout.strip() or done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]
    if "trust_remote_code" in cause:
        message = f"{model.name} has code of its own. If you trust it, set model.trust_remote_code=true."
        raise refuse("remote-code", message, "model.trust_remote_code")
    raise refuse("tokenizer-unreadable", f"Can't load {model.name}'s tokenizer: {cause[:400]}", model.key)


def own_template(model: ModelConfig) -> str | None:
    if not model.chat_template or "{" in model.chat_template:
        return model.chat_template
    try:
        return read_text(Path(model.chat_template))
    except (OSError, ValueError) as problem:
        cause = getattr(problem, "strerror", problem)
        message = f"Can't read the chat template {model.chat_template}: {cause}."
        raise refuse("chat-template-invalid", message, "model.chat_template") from None


def _eos_ids(own: int | None, folder: Path) -> tuple[int, ...]:
    config = read_json(folder / "config.json")
    sources = (config, config.get("text_config") or {}, read_json(folder / "generation_config.json"))
    ids = [own]
    for source in sources:
        declared = source.get("eos_token_id")
        ids += declared if isinstance(declared, list) else [declared]
    return tuple(dict.fromkeys(token for token in ids if isinstance(token, int) and token >= 0))
