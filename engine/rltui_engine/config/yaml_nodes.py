"""YAML as nodes, which keep each value's own text and line, read within limits."""

from __future__ import annotations

import json
import math
import re
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from rltui_engine.encoding import Unreadable, decode

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 20_000
_TOO_LARGE = f"it expands past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels. Is this a data file?"

NULL_TAG = "tag:yaml.org,2002:null"
MERGE_TAG = "tag:yaml.org,2002:merge"


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as problem:
        raise Unreadable(f"it can't be read ({problem.strerror})") from None
    if len(content) > MAX_FILE_BYTES:
        raise Unreadable("it is larger than 1 MiB, the limit for a config. Is this a data file?")
    return str(decode(content))


class _Loader(yaml.SafeLoader):
    """Gives up early on a data file, and on aliases that stand for billions of values or for themselves."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.values = 0
        self.extents: dict[yaml.Node, tuple[int, int]] = {}  # values and depth, with aliases written out

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        before = self.values
        node = super().compose_node(parent, index)
        if node not in self.extents:
            inner = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            depths = [] if isinstance(node, yaml.ScalarNode) else [self.extents[n][1] + 1 for n in inner]
            self.extents[node] = (self.values - before + 1, max(depths, default=0))
        values, depth = self.extents[node]
        self.values = before + values
        if self.values > MAX_VALUES or depth > MAX_DEPTH or node.end_mark is None:  # None: inside itself
            raise Unreadable(_TOO_LARGE, line_of(node))
        return node


def compose(text: str) -> yaml.Node | None:
    try:
        return yaml.compose(text, _Loader)
    except RecursionError:
        raise Unreadable(_TOO_LARGE) from None
    except yaml.MarkedYAMLError as problem:
        mark = problem.problem_mark or problem.context_mark
        cause = ", ".join(part for part in (problem.context, problem.problem) if part)
        if "'\\t'" in cause:
            cause = "indent with spaces, not tabs"
        raise Unreadable(f"it is not valid YAML: {cause}", mark.line + 1 if mark else None) from None
    except yaml.YAMLError as problem:
        raise Unreadable(f"it is not valid YAML: {str(problem).splitlines()[0]}") from None


def entries(node: yaml.MappingNode) -> list[tuple[yaml.Node, yaml.Node]]:
    """A mapping's pairs, with those that `<<` merges in unless the mapping gives them itself."""
    own = [(key, value) for key, value in node.value if key.tag != MERGE_TAG]
    taken = {str(key.value) for key, _ in own}
    merged = []
    for sources in (value for key, value in node.value if key.tag == MERGE_TAG):
        for source in sources.value if isinstance(sources, yaml.SequenceNode) else [sources]:
            if not isinstance(source, yaml.MappingNode):
                raise Unreadable("<< needs a mapping", line_of(source))
            merged += [(key, value) for key, value in entries(source) if str(key.value) not in taken]
            taken |= {str(key.value) for key, _ in merged}
    return merged + own


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def untyped(node: yaml.Node) -> Any:
    """A value with no declared type, read as JSON would read it: `no` and `007` stay text."""
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): untyped(value) for key, value in entries(node)}
    if isinstance(node, yaml.SequenceNode):
        return [untyped(item) for item in node.value]
    assert isinstance(node, yaml.ScalarNode)
    if node.style:
        return node.value
    return None if node.tag == NULL_TAG else plain_scalar(node.value)


def plain_scalar(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not _JSON_NUMBER.fullmatch(text):
        return text
    number = json.loads(text)
    return number if math.isfinite(number) else text


_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
