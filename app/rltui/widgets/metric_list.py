"""The names of the metrics, with a filter over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rltui.drawing.lines import Line, joined
from rltui.widgets.keys import key
from rltui.widgets.rows import Rows
from rltui.widgets.text_box import PopUpBox

FILTER = key("slash", "filter", "filter", "Filter the metrics by name")


class MetricList(Rows[str]):
    """Whoever lays it out places its `box` too, and binds `FILTER` to opening that."""

    def __init__(self, draw: Callable[[str, int], Line], id: str) -> None:
        super().__init__(draw, id)
        self.box = PopUpBox("search", self, "filter the metrics")
        self._names: Sequence[str] = ()

    def on_mount(self) -> None:
        self.watch(self.box, "value", self._filter, init=False)

    def offer(self, names: Sequence[str]) -> None:
        self._names, words = names, self.box.value.lower().split()
        self.empty = "None matches." if names else "After the first step."
        matching = [name for name in names if all(word in name.lower() for word in words)]
        self.show(matching, joined([[("Metrics", "bold")], [(" ".join(words), "warn")]]))

    def _filter(self) -> None:
        self.offer(self._names)
        self.post_message(self.Moved())

    @property
    def is_filtering(self) -> bool:
        return self.is_on_screen and (bool(self.box.value) or self.screen.focused is self.box)

    def end_filter(self) -> None:
        self.box.value = ""
        self.box.close()


def metric_label(name: str) -> Line:
    section, slash, rest = name.rpartition("/")
    if "source/" in section:  # the source's name says more than the ending that they all have
        section, slash, rest = name.removesuffix("/reward/mean").partition("source/")
    return [(section + slash, "dim"), (rest, "")]
