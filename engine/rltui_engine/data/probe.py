"""What the check and the editor learn about the data, by loading it as a run would."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from rltui_engine.config.schema import Config, Purpose
from rltui_engine.data.dataset import Dataset, prompt_at, read_sources
from rltui_engine.data.review import review_rows
from rltui_engine.data.source import Source
from rltui_engine.data.tasks import Split
from rltui_engine.data.turns_probe import Offer, TurnFacts, probe_turns
from rltui_engine.findings import Finding, Refusal, error, note, warning
from rltui_engine.models.dialogue import TOOLS_COLUMN, dialogue_for
from rltui_engine.models.tokenizer import PromptTokenizer, load_tokenizer
from rltui_engine.samples import Prompt

DEPENDS_ON = (
    "model.name",
    "model.revision",
    "model.chat_template",
    "model.chat_template_args",
    "model.trust_remote_code",
    "data.train",
    "data.eval",
    "data.prompt_column",
    "data.answer_column",
    "data.system_prompt",
    "data.prompt_template",
    "data.max_prompt_tokens",
    "data.overlong",
    "environment.tools",
    "environment.factory",
    "environment.tool_format",
    "rollout.stop",
)
_PREVIEW_ROWS = 3
_MANY_DROPPED = 0.05
# An environment's reset() may make each task from the row's other columns, or from none.
_MOOT_WITH_FACTORY = ("prompts-repeated", "eval-in-train", "column-unseen")


@dataclass(frozen=True)
class DataFacts:
    """About data.train, or data.eval when generating. Lengths are in tokens, and count dropped rows too."""

    rows: int | None = None  # those that are kept
    dropped: int | None = None
    eval_rows: int | None = None
    preview: list[dict[str, Any]] = field(default_factory=list)  # prompt, answer, tokens
    shortest: int | None = None
    median: int | None = None
    longest: int | None = None
    usable_limit: int | None = None  # a max_prompt_tokens that keeps nearly all rows of every source
    findings: tuple[Finding, ...] = ()
    turns: TurnFacts | None = None  # only with an environment


def splits_for(purpose: Purpose) -> tuple[Split, ...]:
    return ("train", "eval") if purpose == "train" else ("eval",)


def probe_data(
    config: Config, purpose: Purpose = "train", tokenize: bool = True, offer: Offer | None = None
) -> DataFacts:
    """Never raises. That no source is set at all is left to the check's rules."""
    findings: list[Finding] = []
    tokenizer, offer = None, offer or Offer()
    if tokenize and config.model.name:
        try:
            tokenizer = load_tokenizer(config.model)
        except Refusal as refusal:
            findings += refusal.findings
    read = {split: _read_split(config, split, findings) for split in splits_for(purpose)}
    facts = [_probe_split(config, sources, tokenizer, offer) for sources in read.values()]
    findings += chain.from_iterable(fact.findings for fact in facts)
    passed_on = [*config.model.chat_template_args, *[TOOLS_COLUMN] * config.environment.is_set]
    reviewed = review_rows(read.get("train", []), read["eval"], passed_on)
    findings += [
        each for each in reviewed if not (config.environment.factory and each.code in _MOOT_WITH_FACTORY)
    ]
    return dataclasses.replace(
        facts[0],
        eval_rows=facts[-1].rows,
        usable_limit=max((fact.usable_limit for fact in facts if fact.usable_limit), default=None),
        findings=_each_once(findings),
    )


def _each_once(findings: list[Finding]) -> tuple[Finding, ...]:
    """A fault that several files share is told of the first, since one setting mends them all."""
    kept: dict[str, Finding] = {}
    for finding in findings:
        is_shared = finding.code.startswith("column-") or finding.code == "template-constant"
        kept.setdefault(finding.message.partition(": ")[2] if is_shared else finding.message, finding)
    return tuple(kept.values())


def _read_split(config: Config, split: Split, findings: list[Finding]) -> list[Source]:
    try:
        return read_sources(config, split)
    except Refusal as refusal:
        findings += refusal.findings
    except OSError as problem:  # a file went away, or a folder can't be listed
        findings.append(error("data-unreadable", str(problem), f"data.{split}"))
    return []


def _probe_split(
    config: Config, sources: list[Source], tokenizer: PromptTokenizer | None, offer: Offer
) -> DataFacts:
    if not sources:
        return DataFacts()
    findings = [finding for source in sources for finding in source.findings]
    if tokenizer:
        try:
            dialogue = dialogue_for(config, tokenizer, offer.tools)
            dataset = Dataset(sources, tokenizer, config.data.max_prompt_tokens, dialogue)
            facts = _measured(dataset, config, findings)
            return _with_turns(facts, *probe_turns(dataset, dialogue, offer)) if dialogue else facts
        except Refusal as refusal:
            findings += refusal.findings
    preview = _preview(_first_prompts(sources))
    return DataFacts(rows=sum(map(len, sources)), preview=preview, findings=tuple(findings))


def _measured(dataset: Dataset, config: Config, findings: list[Finding]) -> DataFacts:
    by_source = [sorted(lengths) for lengths in dataset.lengths]
    lengths = sorted(chain(*by_source))
    share = 1.0 if config.data.overlong == "error" else 0.99
    needed = max(own[math.ceil(share * len(own)) - 1] for own in by_source)
    usable_limit = math.ceil(needed / 16) * 16
    errors = dataset.length_errors(config.data)
    if dataset.dropped and not errors:
        findings.append(_dropped(dataset, len(lengths), config.data.max_prompt_tokens, lengths[-1]))
    return DataFacts(
        rows=len(dataset),
        dropped=dataset.dropped,
        preview=_preview(list(islice(dataset, _PREVIEW_ROWS)) or _first_prompts(dataset.sources)),
        shortest=lengths[0],
        median=lengths[len(lengths) // 2],
        longest=lengths[-1],
        usable_limit=usable_limit,
        findings=(*errors, *findings),
    )


def _with_turns(facts: DataFacts, turns: TurnFacts, findings: list[Finding]) -> DataFacts:
    first, *others = facts.preview
    if not facts.dropped:  # or the preview may begin with another row
        first = first | {"prompt": turns.first_prompt, "tokens": turns.first_tokens}
    return dataclasses.replace(
        facts,
        turns=turns,
        preview=[first, *others],
        usable_limit=max(facts.usable_limit or 0, math.ceil(turns.first_tokens / 16) * 16),
        findings=(*facts.findings, *findings),
    )


def _dropped(dataset: Dataset, rows: int, limit: int, longest: int) -> Finding:
    message = (
        f"{dataset.sources[0].key} loses {dataset.dropped:,} of {rows:,} rows for prompts over {limit:,} "
        f"tokens, the first at {next(dataset.overlong())}. data.max_prompt_tokens={longest} keeps all."
    )
    tell = warning if dataset.dropped > _MANY_DROPPED * rows else note
    return tell("rows-dropped", message, "data.max_prompt_tokens")


def _first_prompts(sources: Sequence[Source]) -> list[Prompt]:
    prompts = (prompt_at(source, index, None) for source in sources for index in range(len(source)))
    return list(islice(prompts, _PREVIEW_ROWS))


def _preview(prompts: Sequence[Prompt]) -> list[dict[str, Any]]:
    return [
        {"prompt": prompt.text, "answer": _json_safe(prompt.answer), "tokens": len(prompt.token_ids) or None}
        for prompt in prompts
    ]


def _json_safe(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str, skipkeys=True), parse_constant=lambda _: None)
