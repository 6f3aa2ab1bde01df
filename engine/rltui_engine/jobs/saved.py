"""Scores responses from a file, with no policy: the quick way to debug a reward."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from rltui_engine.config.schema import Config
from rltui_engine.config.side_model import SideModel
from rltui_engine.data.columns import ABSENT, as_text, column_names, listing, lookup, plain_name
from rltui_engine.data.dataset import prompt_at, read_sources
from rltui_engine.data.formats import open_table
from rltui_engine.data.layout import known_columns
from rltui_engine.data.locate import locate
from rltui_engine.data.source import Source, refusal_for
from rltui_engine.data.table import BadData, Row, Table, excerpt
from rltui_engine.findings import Finding, Refusal, has_errors, refuse
from rltui_engine.jobs.eval_metrics import eval_metrics
from rltui_engine.jobs.output import from_spreadsheet
from rltui_engine.models.files import read_config
from rltui_engine.models.side import read_classifying, require_weights
from rltui_engine.models.tokenizer import load_tokenizer
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.rewards.trial import parameter_faults
from rltui_engine.runs.events import Metrics
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Episode, Group, Prompt, Sample, Score, with_prompts

_KEY = "--responses"
_COLUMNS = ("responses", "response")
_CHUNK_ROWS = 256
_REWARD_MODEL_SECONDS = 3600.0
_EXAMPLES = 3  # of the best, and of the worst


@dataclass(frozen=True)
class Example:
    answer: str
    response: str
    reward: float | None
    problem: str | None  # why it has no reward


@dataclass(frozen=True)
class SavedScores:
    metrics: Metrics
    examples: list[Example]  # from the first rows: the best and the worst
    findings: list[Finding]
    failure: Finding | None = None  # of the rewards, which leaves nothing else


def score_saved(config: Config, file: str, on_progress: Callable[[int, int], None]) -> SavedScores:
    with RewardPool(_ready_for_reward_models(config)) as rewards:
        saved, is_bare = _read(config, file)
        sources = _paired_sources(config, saved) if is_bare else [saved]
        findings = [
            *(finding for source in sources for finding in source.findings),
            *_faults(rewards, sources),
        ]
        if has_errors(findings):
            raise Refusal(*findings)
        groups = _groups(config, saved, sources, rewards.wants_tokens)
        scores: list[tuple[str, list[Score]]] = []
        examples: list[Example] = []
        while chunk := list(islice(groups, _CHUNK_ROWS)):
            rewards.score_all(chunk)
            scores += [(group.prompt.source, [each.score for each in group.episodes]) for group in chunk]
            examples = examples or _examples(with_prompts(chunk))
            on_progress(len(scores), len(saved))
    if not scores:
        raise refuse("responses-missing", f"Every list of responses in {file} is empty.", _KEY)
    return SavedScores(eval_metrics(scores) | {"dropped": len(saved) - len(scores)}, examples, findings)


def _ready_for_reward_models(config: Config) -> Config:
    """With no workers, they load and run on this machine's CPU, which no usual timeout allows for."""
    items = []
    for item, entry in zip(config.reward.functions, config.reward.entries, strict=True):
        if entry.model:
            model = SideModel.of_reward(entry)
            read_classifying(entry, read_config(model))
            require_weights(model, download=True)
            own = item if isinstance(item, dict) else {"function": item}
            item = {"timeout_seconds": _REWARD_MODEL_SECONDS} | own
        items.append(item)
    return config.replace({"reward.functions": items})


def _read(config: Config, file: str) -> tuple[Source, bool]:
    """Also says whether the file has nothing but responses."""
    saved, is_bare = Source(file, _KEY), True
    for path in locate(file, _KEY):
        table = open_table(path, known_columns(config.data))
        try:
            top = list(islice(table.rows, 1))
        except BadData as problem:
            raise refusal_for(problem, table, _KEY) from None
        names = column_names(row for _, row in top)
        if top and not any(plain_name(name) in _COLUMNS for name in names):
            message = f"{path} has no column `response` or `responses`. Its columns are {listing(names)}."
            raise refuse("responses-missing", message, _KEY)
        is_bare = is_bare and len(names) <= 1
        table.rows = _unescaped(table, chain(top, table.rows))
        auto = dataclasses.replace(config.data, prompt_column="auto", answer_column="auto")
        saved.add(table, auto if is_bare else config.data, needs_prompt=False)
    if not len(saved):
        raise refuse("data-empty", f"{file} has no rows.", _KEY)
    return saved, is_bare and bool(config.data.eval)


def _unescaped(table: Table, rows: Iterator[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
    for line, row in rows:
        is_from_generate = table.is_delimited and "responses" in row
        yield (
            line,
            {from_spreadsheet(n): from_spreadsheet(v) for n, v in row.items()} if is_from_generate else row,
        )


def _paired_sources(config: Config, saved: Source) -> list[Source]:
    sources = read_sources(config, "eval")
    if (rows := sum(map(len, sources))) != len(saved):
        message = (
            f"{saved.name} has only responses, so they are paired in order with data.eval, but it has "
            f"{len(saved):,} rows and data.eval has {rows:,}. Add the prompt and answer columns to the file."
        )
        raise refuse("responses-unpaired", message, _KEY, "data.eval")
    return sources


def _faults(rewards: RewardPool, sources: list[Source]) -> list[Finding]:
    try:
        named = list(zip(rewards.names, rewards.binders(), strict=True))
    except RunFailure as failure:
        raise refuse(failure.code, failure.message, "reward.functions") from None
    return [fault for name, binder in named for s in sources for fault in parameter_faults(name, binder, s)]


def _groups(config: Config, saved: Source, sources: list[Source], with_ids: bool) -> Iterator[Group]:
    tokenizer = load_tokenizer(config.model) if with_ids else None
    prompts = (prompt_at(source, index, None) for source in sources for index in range(len(source)))
    for index, prompt in enumerate(prompts):
        if texts := _texts(saved.rows[index], saved.place(index)):
            samples = [Sample([], tokenizer.encode_response(text) if tokenizer else []) for text in texts]
            yield Group(_without_responses(prompt), list(map(Episode, samples, texts)))


def _without_responses(prompt: Prompt) -> Prompt:
    row = {name: value for name, value in prompt.row.items() if plain_name(name) not in _COLUMNS}
    return dataclasses.replace(prompt, row=row)


def _texts(row: Row, place: str) -> list[str]:
    value: Any = lookup(row, "responses")
    if value is ABSENT:
        value = lookup(row, "response")
    elif isinstance(value, str) and value.startswith(('["', "[]")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)  # a list that went through a CSV
    values = value if isinstance(value, list) else [value]
    if any(one is ABSENT or one is None or isinstance(one, list | dict) for one in values):
        got = "nothing" if value is ABSENT or value is None else excerpt(value)
        raise refuse(
            "responses-missing", f"{place}: a response is text, or a list of texts; got {got}.", _KEY
        )
    return [as_text(one).encode(errors="replace").decode() for one in values]


def _examples(scored: list[tuple[Prompt, Episode]]) -> list[Example]:
    ranked = sorted(
        scored, key=lambda pair: float("inf") if pair[1].score.total is None else -pair[1].score.total
    )
    shown = ranked if len(ranked) <= 2 * _EXAMPLES else ranked[:_EXAMPLES] + ranked[-_EXAMPLES:]
    return [
        Example(as_text(prompt.answer), each.text, each.score.total, each.score.problem)
        for prompt, each in shown
    ]
