"""The rows of data.train or data.eval as prompts. A row is tokenised when it is asked for."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from heapq import nsmallest
from itertools import accumulate, chain, pairwise

from rltui_engine.config.schema import Config, DataConfig
from rltui_engine.data.cache import recall, remember
from rltui_engine.data.columns import as_answer, as_text, lookup
from rltui_engine.data.layout import Messages
from rltui_engine.data.source import Source, read_source
from rltui_engine.data.table import Row
from rltui_engine.data.tasks import Split
from rltui_engine.findings import Finding, Refusal, error, refuse
from rltui_engine.models.dialogue import TOOLS_COLUMN, Dialogue
from rltui_engine.models.tokenizer import PromptTokenizer
from rltui_engine.samples import Prompt

_BATCH_CHARACTERS = 2**18  # the tokenizer needs about a hundred bytes for each
_WORTH_CACHING = 500  # rows


class Dataset:
    """The rows whose prompts fit in `limit` tokens, source after source."""

    def __init__(
        self,
        sources: Sequence[Source],
        tokenizer: PromptTokenizer,
        limit: int,
        dialogue: Dialogue | None = None,
    ) -> None:
        """With an environment's `dialogue`, the prompts show its tools."""
        self.sources = sources
        self.lengths = [
            _token_lengths(source, tokenizer, dialogue) for source in sources
        ]  # of dropped rows too
        self.tokenizer, self.dialogue = tokenizer, dialogue
        self._limit = limit
        self._kept = [
            array("I", (i for i, n in enumerate(lengths) if n <= limit)) for lengths in self.lengths
        ]
        self._starts = [0, *accumulate(map(len, self._kept))]
        self.dropped = sum(map(len, sources)) - len(self)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Prompt:
        index = range(len(self))[index]
        number = bisect_right(self._starts, index) - 1
        row = self._kept[number][index - self._starts[number]]
        return prompt_at(self.sources[number], row, self.tokenizer, self.dialogue)

    def __iter__(self) -> Iterator[Prompt]:
        return (self[index] for index in range(len(self)))

    @property
    def spans(self) -> list[range]:
        """The indices that belong to each source."""
        return [range(start, end) for start, end in pairwise(self._starts)]

    def top_of_each_file(self, count: int) -> list[int]:
        """`count` indices, shared among the files by their rows, after one for each."""
        starts = [
            start + bisect_left(kept, part.start)
            for source, kept, start in zip(self.sources, self._kept, self._starts, strict=False)
            for part in source.parts
        ]
        files = (range(start, end) for start, end in pairwise([*starts, len(self)]))
        by_depth = ((depth / len(file), index) for file in files for depth, index in enumerate(file[:count]))
        return sorted(index for _, index in nsmallest(count, by_depth))

    def all_rows(self) -> Iterator[tuple[Row, bool]]:
        """Every input row in order, and whether it was kept."""
        for source, lengths in zip(self.sources, self.lengths, strict=True):
            for index, length in enumerate(lengths):
                yield source.rows[index], length <= self._limit

    def overlong(self) -> Iterator[str]:
        for source, lengths in zip(self.sources, self.lengths, strict=True):
            for index, length in enumerate(lengths):
                if length > self._limit:
                    yield f"{source.place(index)} ({length:,} tokens)"

    def length_errors(self, data: DataConfig) -> list[Finding]:
        limit = f"data.max_prompt_tokens is {self._limit:,}"
        if self.dropped and data.overlong == "error":
            others = f", and so are {self.dropped - 1:,} more" if self.dropped > 1 else ""
            message = (
                f"The prompt at {next(self.overlong())} is too long{others}: {limit}. "
                f"Raise it to {max(chain(*self.lengths)):,}, or set data.overlong=drop."
            )
            return [error("prompt-too-long", message, "data.max_prompt_tokens", "data.overlong")]
        return [
            error(
                "no-rows-left",
                f"Every prompt of {source.name} is too long: they have {min(lengths):,} to {max(lengths):,} "
                f"tokens, and {limit}. Raise it.",
                "data.max_prompt_tokens",
            )
            for source, lengths, kept in zip(self.sources, self.lengths, self._kept, strict=True)
            if not kept
        ]


def read_sources(config: Config, split: Split) -> list[Source]:
    """Refuses with the faults of all sources at once."""
    sources, faults = [], []
    for name in config.get(f"data.{split}"):
        try:
            sources.append(read_source(name, split, config.data))
        except Refusal as refusal:
            faults += refusal.findings
    if faults:
        raise Refusal(*faults)
    return sources


def load_dataset(
    config: Config, split: Split, tokenizer: PromptTokenizer, dialogue: Dialogue | None = None
) -> Dataset:
    """Empty if the config names no source for this split."""
    dataset = Dataset(read_sources(config, split), tokenizer, config.data.max_prompt_tokens, dialogue)
    if errors := dataset.length_errors(config.data):
        raise Refusal(*errors)
    return dataset


def prompt_at(
    source: Source, index: int, tokenizer: PromptTokenizer | None, dialogue: Dialogue | None = None
) -> Prompt:
    """Without a tokenizer there are no ids, and the text is that of the messages."""
    row, part = source.rows[index], source.part(index)
    conversation = part.layout.conversation(row)
    messages = conversation.messages
    if tokenizer:
        text = _render(messages, source, index, tokenizer, dialogue)
        [ids] = tokenizer.encode([text])
    else:
        text, ids = "\n\n".join(message["content"] for message in messages), []
    name = as_text(as_answer(lookup(row, "data_source")) or part.stem)
    origin = source.place(index), name, index - part.start + 1
    return Prompt(ids, text, conversation.answer, row, messages, conversation.is_chat, *origin)


def _render(
    messages: Messages, source: Source, index: int, tokenizer: PromptTokenizer, dialogue: Dialogue | None
) -> str:
    try:
        tools = dialogue.offered(source.rows[index]) if dialogue else []
    except (ValueError, RecursionError) as problem:
        message = f"{source.place(index)}: the column {TOOLS_COLUMN} should list tools, but {problem}."
        raise refuse("tools-column-invalid", message, source.key) from None
    try:
        text = (dialogue or tokenizer).render(messages, tools)
    except Exception as problem:  # a template is a program, and may raise anything
        cause = f"the chat template fails on this row: {problem}"
    else:
        if text:
            return text
        cause = "the chat template gives no text for this row."
    raise refuse("chat-template-failed", f"{source.place(index)}: {cause}", "model.chat_template", source.key)


def _token_lengths(source: Source, tokenizer: PromptTokenizer, dialogue: Dialogue | None) -> array[int]:
    """Cached on disk, so that a run doesn't repeat the counting that its check has just done."""
    if source.first_chat is not None and not tokenizer.has_chat_template:
        message = (
            f"The prompt at {source.place(source.first_chat)} is chat messages, but the model has no chat "
            "template. Use an instruction-tuned model, set model.chat_template, or give prompts as text."
        )
        raise refuse("chat-template-missing", message, "model.chat_template", "model.name")
    layouts = [(p.start, p.layout.prompt, p.layout.template, p.layout.system_prompt) for p in source.parts]
    first = prompt_at(source, 0, tokenizer, dialogue).text  # some templates write today's date
    tools = dialogue and dialogue.fingerprint
    key = repr(("lengths", source.rows.fingerprint, layouts, tokenizer.fingerprint, tools, first))
    if key not in source.lengths:
        lengths = array("I")
        if len(cached := recall(key) or b"") == len(source) * lengths.itemsize:
            lengths.frombytes(cached)
        else:
            lengths.extend(_counts(_batches(source, tokenizer, dialogue), tokenizer))
            if len(source) >= _WORTH_CACHING:
                remember(key, lengths.tobytes())
        source.lengths[key] = lengths
    return source.lengths[key]


def _counts(batches: Iterator[list[str]], tokenizer: PromptTokenizer) -> Iterator[int]:
    """The tokenizer lets go of the GIL, so it counts one batch while the next is rendered."""
    with ThreadPoolExecutor(1) as thread:
        counting = thread.submit(tokenizer.count, next(batches))
        for texts in batches:
            counted, counting = counting, thread.submit(tokenizer.count, texts)
            yield from counted.result()
        yield from counting.result()


def _batches(source: Source, tokenizer: PromptTokenizer, dialogue: Dialogue | None) -> Iterator[list[str]]:
    texts: list[str] = []
    characters = 0
    for index in range(len(source)):
        conversation = source.part(index).layout.conversation(source.rows[index])
        texts.append(_render(conversation.messages, source, index, tokenizer, dialogue))
        characters += len(texts[-1])
        if characters >= _BATCH_CHARACTERS:
            yield texts
            texts, characters = [], 0
    yield texts
