"""The `judge` reward: has a model behind an OpenAI-compatible endpoint score each response."""

from __future__ import annotations

import json
import os
import re
from contextvars import ContextVar
from typing import Annotated, Any

import msgspec

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.config.secrets import MASK, masked
from rltui_engine.rewards.answers import after_thinking
from rltui_engine.rewards.protocol import LONGEST_NOTE, Result
from rltui_engine.usercode.protocol import CallFailure, Signature, Unusable

_RETRIES = 5  # the client's pauses between them add up to 15 s at most, unless Retry-After asks for more
_SHARE_OF_TIMEOUT = 0.98  # the judge ends a call itself, since only it knows what the endpoint last said
_FIELD = re.compile(r"\{(\{[^\W\d][\w.]*\})\}|\{([^\W\d][\w.]*)\}")
_NUMBER = r"(?:\d+(?:\.\d+)?|(?<!\.)\.\d+)"
# "No" before another word, as in "no idea", is not a verdict.
_SCORE = re.compile(
    rf"(?<!\w)(?<!\d\.)(-?{_NUMBER})(?:\s*(?:/|out of)\s*{_NUMBER})?(?!\w|\.\d)|\b(yes\b|no\b(?![ -]+\w))",
    re.IGNORECASE,
)
_VERDICTS = {"yes": 1.0, "no": 0.0}
_STATUSES: ContextVar[list[int]] = ContextVar("statuses")  # of the tries of one call

_Text = Annotated[str, msgspec.Meta(min_length=1)]


class JudgeArgs(msgspec.Struct):
    url: Annotated[str, msgspec.Meta(pattern="^https?://")]
    model: _Text
    prompt: _Text
    api_key_env: _Text | None = None
    pattern: _Text | None = None
    range: tuple[float, float] | None = None


class Judge:
    def __init__(self, entry: RewardEntry) -> None:
        import openai  # slow to import, and every reward process imports this module

        self._args = args = _read(entry.args)
        self._timeout = entry.timeout_seconds
        self._key = os.environ.get(args.api_key_env or "", "").strip()
        if args.api_key_env and not self._key:
            name = args.api_key_env if re.fullmatch(r"[A-Z_][A-Z0-9_]*", args.api_key_env) else "that"
            raise Unusable(f"has no key: api_key_env names a variable, and {name} is not set on this machine")
        self._client = openai.AsyncOpenAI(
            base_url=args.url,
            api_key=self._key or "EMPTY",  # or it would send OPENAI_API_KEY to whichever endpoint this is
            max_retries=_RETRIES,
            timeout=None,
            http_client=openai.DefaultAsyncHttpxClient(event_hooks={"response": [_note_status]}),
        )
        self._completions = self._client.chat.completions  # its import is no part of the first call
        fields = dict.fromkeys(name for _, name in _FIELD.findall(args.prompt) if name)
        self.signature = Signature(tuple(fields), (), False, True, JudgeArgs.__struct_fields__)

    async def __call__(self, /, **values: Any) -> Result:
        question = _FIELD.sub(lambda found: found[1] or _as_text(values[found[2]]), self._args.prompt)
        reply, is_cut_off = await self._ask(question.encode(errors="replace").decode())
        notes = (("reply", reply[-LONGEST_NOTE:]),)
        score = None if is_cut_off else score_in(reply, self._args.pattern)
        low, high = self._args.range or (-1e30, 1e30)
        if score is not None and low <= score <= high:
            return Result(score, {}, None, notes)
        if score is None:
            fault = "a reply that was cut off" if is_cut_off else "no score in the reply"
        else:
            fault = f"{score:g}, outside its range of {low:g} to {high:g}, in the reply"
        return Result(None, {}, CallFailure("value", f"got {fault}: {reply[-200:]!r}"), notes)

    async def _ask(self, question: str) -> tuple[str, bool]:
        import asyncio

        import openai

        statuses: list[int] = []
        _STATUSES.set(statuses)
        url = masked(self._args.url)
        try:
            async with asyncio.timeout(self._timeout * _SHARE_OF_TIMEOUT):
                completion = await self._completions.create(
                    model=self._args.model, messages=[{"role": "user", "content": question}]
                )
            choice = completion.choices[0]
            return self._keyless(choice.message.content or ""), choice.finish_reason == "length"
        except TimeoutError:
            last = f", which last answered {statuses[-1]}" if statuses else ""
            fault = f"got no reply within its timeout_seconds ({self._timeout:g}) from {url}{last}"
        except openai.APIStatusError as problem:
            hint = " (check api_key_env)" if problem.status_code in (401, 403) else ""
            said = " ".join(masked(self._keyless(problem.response.text)).split())[:300]
            fault = f"got the status {problem.status_code} from {url}{hint}: {said}"
        except openai.APIConnectionError as problem:
            fault = f"could not reach {url}: {self._keyless(str(problem.__cause__ or problem))}"
        except (AttributeError, LookupError, TypeError, ValueError):
            fault = f"got something other than a chat completion from {url}"
        raise Unusable(fault)

    def _keyless(self, text: str) -> str:
        return re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", MASK, text) if self._key else text.strip()


def score_in(reply: str, pattern: str | None = None) -> float | None:
    """The reply's last score. With a `pattern`, that is in its last match, or in that match's first group."""
    text = after_thinking(reply)
    if pattern:
        matches = list(re.finditer(pattern, text))
        text = (matches[-1][min(1, matches[-1].re.groups)] or "") if matches else ""
    if not (scores := _SCORE.findall(text.replace("−", "-"))):
        return None
    number, verdict = scores[-1]
    return float(number) if number else _VERDICTS[verdict.casefold()]


def _read(given: dict[str, Any]) -> JudgeArgs:
    try:
        args = msgspec.convert(given, JudgeArgs)
        re.compile(args.pattern or "")
    except msgspec.ValidationError as problem:
        raise Unusable(
            f"can't use its args ({problem}). It needs url, model and prompt, as texts, and may have "
            "api_key_env, pattern and range, such as [0, 10]"
        ) from None
    except re.error as problem:
        raise Unusable(f"has a pattern that is not a regular expression: {problem}") from None
    if args.range and args.range[0] >= args.range[1]:
        raise Unusable("has a range that doesn't rise. Write the lowest score first, as in [0, 10]")
    return args


async def _note_status(response: Any) -> None:
    _STATUSES.get().append(response.status_code)


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return (
        json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
    )
