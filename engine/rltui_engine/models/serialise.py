"""Saves what AutoTokenizer builds, so that other processes can tokenise without importing transformers.

A model's own tokenizer.json is not enough: some tokenizer classes change its rules as they load it.
Usage: python -m rltui_engine.models.serialise MODEL_FOLDER OUTPUT_FOLDER [--trust-remote-code]
"""

import json
import sys
from pathlib import Path


def serialise(model: Path, output: Path, trust_remote_code: bool) -> None:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=trust_remote_code)
    if not hasattr(tokenizer, "backend_tokenizer"):
        tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    backend.no_truncation()
    backend.save(str(output / "tokenizer.json"), pretty=False)
    template = tokenizer.chat_template
    details = {
        "chat_template": template.get("default") if isinstance(template, dict) else template,
        "tool_template": template.get("tool_use") if isinstance(template, dict) else None,
        "response_template": getattr(tokenizer, "response_template", None),
        "special_tokens": tokenizer.special_tokens_map,
        "eos_id": tokenizer.eos_token_id,
        "split_special_tokens": bool(tokenizer.split_special_tokens),
    }
    (output / "details.json").write_text(json.dumps(details, default=str))


if __name__ == "__main__":
    trusted = "--trust-remote-code" in sys.argv[3:]
    if not trusted:
        sys.modules["torch"] = None  # type: ignore[assignment]  # transformers then skips it, saving seconds
    try:
        serialise(Path(sys.argv[1]), Path(sys.argv[2]), trusted)
    except Exception as problem:
        print(" ".join(f"{type(problem).__name__}: {problem}".split()))
        sys.exit(2)
