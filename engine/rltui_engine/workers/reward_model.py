"""A sequence classifier that scores conversations, with its own tokenizer and chat template."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rltui_engine.cluster.base import Progress
from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.config.side_model import SideModel
from rltui_engine.findings import refuse
from rltui_engine.models.files import model_folder, read_config
from rltui_engine.models.side import read_classifying
from rltui_engine.samples import Conversation

Encoded = dict[str, list[int]]

_HOST = torch.device("cpu")
_ZERO_WIDTH_SPACE = "\u200b"


class RewardModel:
    """It waits in host RAM, and is on a device only while it scores."""

    def __init__(self, entry: RewardEntry, dtype: torch.dtype = torch.float32) -> None:
        model = SideModel.of_reward(entry)
        reading = read_classifying(entry, read_config(model))
        folder, trusted = model_folder(model, "weights"), model.trust_remote_code
        self._tokenizer: Any = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=trusted, truncation_side="left"
        )
        self._model, loading = AutoModelForSequenceClassification.from_pretrained(
            folder, dtype=dtype, trust_remote_code=trusted, use_kernels=False, output_loading_info=True
        )
        if missing := sorted(loading["missing_keys"]):
            message = f"{model.name} lacks {missing[0]}, so its scores would be random. Name a trained model."
            raise refuse("weights-missing", message, model.key)
        self._config = self._model.config.get_text_config()
        self._config.use_cache = False
        self._padding: int | None = self._config.pad_token_id
        self._output = reading.output
        self._limit = min(filter(None, [reading.max_tokens, self._tokenizer.model_max_length]))
        special = [each.content for each in self._tokenizer.added_tokens_decoder.values() if each.special]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")

    @torch.no_grad()
    def score(
        self,
        conversations: Sequence[Conversation],
        device: torch.device = _HOST,
        budget: int = 2048,
        progress: Progress | None = None,
    ) -> list[dict[str, float]]:
        """For each, its `score`, and whether its start was `cut` to fit. A batch holds `budget` tokens."""
        rows = [self._encode(each) for each in conversations]
        results = [{"cut": float(len(row["input_ids"]) > self._limit)} for row in rows]
        for index, result in enumerate(results):
            if result["cut"]:
                rows[index] = self._encode(conversations[index], truncation=True, max_length=self._limit)
        lengths = [len(row["input_ids"]) for row in rows]
        self._model.to(device)
        for batch in _batches(lengths, budget):
            for index, score in zip(batch, self._scores([rows[each] for each in batch]), strict=True):
                results[index]["score"] = score
            if progress:
                progress.advance(tokens=sum(lengths[each] for each in batch))
        self._model.to(_HOST)
        return results

    def _encode(self, conversation: Conversation, **options: Any) -> Encoded:
        *prompt, reply = conversation
        # Broken up, a special token that the policy spells out stays text, and can't end its turn.
        response = self._special.sub(lambda found: _ZERO_WIDTH_SPACE.join(found[0]), reply["content"])
        tokenizer = self._tokenizer
        if not tokenizer.chat_template:
            return dict(tokenizer("\n\n".join(each["content"] for each in prompt), response, **options))
        text = tokenizer.apply_chat_template([*prompt, reply | {"content": response}], tokenize=False)
        return dict(tokenizer(text, add_special_tokens=False, **options))

    def _scores(self, rows: list[Encoded]) -> list[float]:
        # The model reads the last token that isn't padding. If it names none, any other token will serve.
        ends = {row["input_ids"][-1] for row in rows}
        unused = next(token for token in count() if token not in ends)
        padding = self._config.pad_token_id = unused if self._padding is None else self._padding
        inputs = {
            name: pad_sequence(
                [torch.tensor(row[name]) for row in rows], True, padding if name == "input_ids" else 0
            ).to(self._model.device)
            for name in rows[0]
        }
        return self._model(**inputs).logits[:, self._output].tolist()


def _batches(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Rows of like length together, since each batch is padded to its longest."""
    left = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    while left:
        size = max(1, budget // lengths[left[0]])
        yield left[:size]
        left = left[size:]
