"""Finds what rows hold and the model would never see: a part of the task in another column, or a picture."""

from __future__ import annotations

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice
from typing import Any

from rltui_engine.data.columns import as_answer, as_text, listing, lookup, parsed, plain_name
from rltui_engine.data.layout import Layout, Messages
from rltui_engine.data.table import Row, excerpt
from rltui_engine.findings import Finding, error, warning

_SYSTEM = re.compile(r"sys(tem)?(_?(prompt|message|instruction)s?)?")
_PART_OF_TASK = re.compile(
    r"(answer_|multiple_)?(choices|options|candidates)|endings|alternatives"
    r"|(choice|option|ending|sentence)_?[a-j\d]|(answer|ans|opt?|sol)_?[a-e]|sol\d|[a-e]"
    r"|input|instruction|question|problem|query|text|body|sentence|premise|hypothesis|starter_code"
    r"|(context|passage|paragraph|document|article|table)s?|story|(db_|sql_)?schema|sql_context"
    rf"|(available_)?(tools|functions)|{_SYSTEM.pattern}"
)
_MEDIA_NAME = re.compile(r"image|img|picture|photo|figure|diagram|screenshot|video|audio")
_MEDIA_FILE = r"\.(png|jpe?g|gif|webp|bmp|tiff?|mp4|wav|mp3|flac)"
_MEDIA_PATH = re.compile(rf"{_MEDIA_FILE}(\?\S*|['\"]\])?\Z", re.IGNORECASE)  # a list in a CSV too
_MEDIA_START = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"iVBORw0KGgo", b"/9j/", b"data:image/")
_PLACEHOLDER = re.compile(
    r"\A<(image|video|audio)>|<(video|audio)>\Z|<image[ _]?\d+>|<start_of_image>"
    r"|<\|(image|vision|video|audio)\w*\|>|data:image/\w+;base64,[\w+/]{64}"
)
_LINK = re.compile(rf"(?<!`)(!\[[^][\n]*\]\(|<img [^<>]*src=)[^()<>\s]+{_MEDIA_FILE}")
_ABOUT_MARKUP = re.compile(r"\b(tags?|element|attribute|svg|html|xml|css|markdown)\b|```", re.IGNORECASE)
_MENTION = re.compile(
    r"<(image|img|video|audio)\b|\b(as shown|pictured|depicted)\b"
    r"|\b(the|this|these|following|given|attached) "
    r"(image|picture|photo|photograph|figure|diagram|chart|graph|screenshot|video|audio|recording)s?\b",
    re.IGNORECASE,
)
_SHOWN = 2 / 3  # of the letters in a value's first words: a prompt may well lay it out otherwise
_MANY_UNSEEN = 0.1  # of the rows that fill the column
_MANY_LINKS = 0.2  # of the rows; sets that were scraped from the web have a few


class Unseen:
    """Is shown every row of one file, and then has findings about them."""

    def __init__(self, layout: Layout, key: str, passed_on: Collection[str]) -> None:
        """`passed_on` names what reaches the chat template by another way."""
        self._layout, self._key = layout, key
        self._fields = sorted(layout.fields - {"prompt"})
        used = (layout.prompt, layout.answer, layout.system_column, *passed_on)
        self._used = {plain_name(name) for name in used if name}
        self._in_template = set(map(plain_name, self._fields))
        self._filled: Counter[str] = Counter()
        # Rows, by a finding's code and by what was found.
        self._found: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._rows = 0

    def add(self, index: int, row: Row, messages: Messages) -> None:
        self._rows += 1
        for code, what in self._faults(row, messages):
            self._found[code][what].append(index)

    def _faults(self, row: Row, messages: Messages) -> Iterator[tuple[str, str]]:
        text = "\n".join(message["content"] for message in messages)
        others = {name: value for name, value in row.items() if plain_name(name) not in self._used}
        media = [name for name, value in others.items() if _is_media(name, value)]
        if mark := _picture_mark(messages, has_column=bool(media)):
            yield "prompt-picture", mark
        elif ("![" in text or "<img" in text) and _LINK.search(text) and not _ABOUT_MARKUP.search(text):
            yield "prompt-picture-link", ""
        for name in media:
            is_shown = plain_name(name) in self._in_template
            if not is_shown or _MEDIA_NAME.search(plain_name(name)):
                yield ("prompt-picture", f"{{{name}}}") if is_shown else ("picture-unused", name)
        for name in self._fields:
            is_optional = plain_name(name) in ("input", "context") and "instruction" in map(plain_name, row)
            if as_answer(lookup(row, name)) in (None, []) and not is_optional:
                yield "template-column-empty", name
        for name, value in others.items():
            if name not in media and self._is_part_of_task(name, row) and (words := _first_words(value)):
                self._filled[name] += 1
                lowered = text.lower()
                if sum(len(word) for word in words if word in lowered) < _SHOWN * sum(map(len, words)):
                    yield "column-unseen", name

    def _is_part_of_task(self, column: str, row: Row) -> bool:
        name, value = plain_name(column), row[column]
        if name in self._in_template or not _PART_OF_TASK.fullmatch(name):
            return False
        if len(name) == 1:
            return {"a", "b", "c"} <= set(map(plain_name, row))
        if name == "query":  # beside a question, it is the SQL that answers it
            return "question" not in map(plain_name, row)
        if name in ("text", "input"):  # not a program's tests, nor the prompt over again with its answer
            prompt = lookup(row, self._layout.prompt or "instruction")
            return not isinstance(value, list) and as_text(prompt) not in as_text(value)
        return True

    def findings(self, place: Callable[[int], str]) -> Iterator[Finding]:
        def where(*found: list[int]) -> str:
            rows = set().union(*found)
            return f"{len(rows):,} of {self._rows:,} rows, the first at {place(min(rows))}"

        key, template = self._key, "data.prompt_template"
        text_only = "rltui gives the model only text: take those rows out, or put the picture into words."
        if marks := self._found["prompt-picture"]:
            message = (
                f"The prompt needs an image, video or sound ({excerpt(next(iter(marks)), 30)}) in "
                f"{where(*marks.values())}. {text_only}"
            )
            yield error("prompt-picture", message, key)
        elif columns := self._found["picture-unused"]:
            message = (
                f"The model never sees the images, video or sound in {listing([*columns])}: "
                f"{where(*columns.values())}. Delete the column if the text says it all, or else those rows."
            )
            yield warning("picture-unused", message, key)
        for rows in self._found["prompt-picture-link"].values():
            tell = error if len(rows) > _MANY_LINKS * self._rows else warning
            yield tell("prompt-picture", f"The prompt links to an image in {where(rows)}. {text_only}", key)
        for name, rows in self._found["template-column-empty"].items():
            message = f"{template} has a gap for {{{name}}}, which is empty in {where(rows)}. Fill it in."
            yield warning("template-column-empty", message, template, key)
        unseen = self._found["column-unseen"].items()
        columns = {name: rows for name, rows in unseen if len(rows) >= _MANY_UNSEEN * self._filled[name]}
        if columns:
            message = (
                f"The prompt leaves out {listing([*columns])} in {where(*columns.values())}: "
                f"if the task needs that, set {showing([*columns], self._layout)}"
            )
            yield warning("column-unseen", message, template, key)


def showing(columns: list[str], layout: Layout) -> str:
    """The settings that put these columns before the model, as typed in a shell."""
    system = next((name for name in columns if _SYSTEM.fullmatch(plain_name(name))), None)
    added = "".join(f" {name[:1].upper()}{name[1:]}: {{{name}}}" for name in columns if name != system)
    settings = [f"data.system_prompt='{{{system}}}'"] if system else []
    if added:
        before, prompt, after = layout.template.partition("{prompt}")
        settings.append(f"data.prompt_template={shlex.quote(before + prompt + added + after)}")
    return " ".join(settings)


def _picture_mark(messages: Messages, has_column: bool) -> str | None:
    for message in messages:
        text = message["content"].strip()
        if ("<" in text or "base64," in text) and (found := _PLACEHOLDER.search(text)):
            return found[0]
        if "<image>" in text and not _ABOUT_MARKUP.search(text):
            return "<image>"
        if has_column and (found := _MENTION.search(text)):
            return found[0]
    return None


def _is_media(column: str, value: Any) -> bool:
    for leaf in islice(_leaves(value), 3):
        if isinstance(leaf, bytes) and leaf.startswith(_MEDIA_START):
            return True
        if isinstance(leaf, str) and (
            leaf[:16].encode(errors="replace").startswith(_MEDIA_START)
            or (len(leaf) < 500 and "\n" not in leaf and _MEDIA_PATH.search(leaf))
            or (leaf.startswith("http") and _MEDIA_NAME.search(plain_name(column)))
        ):
            return True
    return False


def _first_words(value: Any) -> list[str]:
    texts = (as_answer(leaf) for leaf in _leaves(parsed(value)))
    words = (re.findall(r"\w+", text[:300].lower()) or [text.strip()] for text in texts if text)
    return list(islice(chain.from_iterable(words), 50))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | dict):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _leaves(child)
    else:
        yield value
