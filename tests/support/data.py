"""Small data files and configs for tests of data, rewards and inference."""

import json
from pathlib import Path

from rltui_engine.config.schema import Config
from rltui_engine.data.dataset import prompt_at, read_sources
from rltui_engine.models.random_model import CHAT_TEMPLATE, END_ID, write_tokenizer
from rltui_engine.models.tokenizer import PromptTokenizer


def config_with(**settings) -> Config:
    """config_with(data__train=[path]) sets data.train."""
    values = {key.replace("__", "."): value for key, value in settings.items()}
    for key in {"data.train", "data.eval", "reward.functions"} & values.keys():
        values[key] = [item if isinstance(item, dict) else str(item) for item in values[key]]
    return Config().replace(values)


def write_jsonl(path: Path, rows) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def prompts_of(path, **settings):
    sources = read_sources(config_with(data__train=[path], **settings), "train")
    return [prompt_at(source, index, None) for source in sources for index in range(len(source))]


def byte_tokenizer(folder: Path, own_template=CHAT_TEMPLATE, **model_settings) -> PromptTokenizer:
    """The tiny models' tokenizer, without the seconds that transformers takes to load it."""
    write_tokenizer(folder)
    details = {"chat_template": own_template, "special_tokens": {}, "eos_id": END_ID}
    (folder / "details.json").write_text(json.dumps(details | {"split_special_tokens": False}))
    model = config_with(**{f"model__{name}": value for name, value in model_settings.items()}).model
    return PromptTokenizer(folder, folder, model)
