"""A screen as an SVG that needs no particular font: borders, bars and braille are drawn as shapes."""

from __future__ import annotations

from collections import defaultdict
from html import escape
from itertools import groupby

from rich.cells import cell_len
from rich.style import Style
from textual.app import App
from textual.geometry import Region
from textual.strip import Strip

W, H, MARGIN = 9, 19, 14  # a cell, and the frame, in pixels
FONTS = "'Fira Code','DejaVu Sans Mono',Menlo,Consolas,monospace"

_STROKES = {
    "─": f"m0 {H / 2}h{W}",
    "│": f"m{W / 2} 0v{H}",
    "┤": f"m{W / 2} 0v{H}m0 {-H / 2}h{-W / 2}",
    "╭": f"m{W} {H / 2}q{-W / 2} 0 {-W / 2} {W / 2}v{(H - W) / 2}",
    "╮": f"m0 {H / 2}q{W / 2} 0 {W / 2} {W / 2}v{(H - W) / 2}",
    "╰": f"m{W} {H / 2}q{-W / 2} 0 {-W / 2} {-W / 2}v{(W - H) / 2}",
    "╯": f"m0 {H / 2}q{W / 2} 0 {W / 2} {-W / 2}v{(W - H) / 2}",
}
# Left, top, width and height.
_BLOCKS = {glyph: (0, H - H * n / 8, W, H * n / 8) for n, glyph in enumerate("▁▂▃▄▅▆▇█", 1)} | {
    "━": (0, H / 2 - 1.5, W, 3),
    "╸": (0, H / 2 - 1.5, W / 2, 3),
    "┃": (W / 2 - 1.5, 1, 3, H - 2),
    "■": (1, H / 2 - 3.5, W - 2, 7),
}
_SHADES = {"▓": 0.75, "▒": 0.5, "░": 0.25}
_DOTS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))


def screen_strips(app: App) -> list[Strip]:
    """The rows of the top screen, pieced together from the widget that is uppermost in each cell."""
    screen, rows = app.screen, []
    for y in range(screen.outer_size.height):
        pieces, x = [], 0
        cells = (screen.get_widget_at(column, y) for column in range(screen.outer_size.width))
        for (widget, region), run in groupby(cells):
            width = len(list(run))
            pieces += widget.render_lines(Region(x - region.x, y - region.y, width, 1))
            x += width
        rows.append(Strip.join(pieces))
    return rows


def screen_text(app: App) -> str:
    return "\n".join(strip.text for strip in screen_strips(app))


def screen_svg(app: App) -> str:
    columns, rows = app.size
    paper = app.current_theme.background or "#000"
    backgrounds, texts = [], []
    paths: dict[str, list[str]] = defaultdict(list)
    for row, strip in enumerate(screen_strips(app)):
        x, y = 0, row * H
        for text, style, _ in strip.simplify():
            ink, behind = _colours(style or Style(), paper)
            if behind != paper:
                backgrounds.append(f'<path fill="{behind}" d="{_box(x, y, cell_len(text) * W, H)}"/>')
            words: list[list[tuple[int, str]]] = [[]]
            for glyph in text:
                if shape := _shape(glyph, x, y, ink):
                    paths[shape[0]].append(shape[1])
                if shape or glyph == " ":
                    words.append([])
                else:
                    words[-1].append((x, glyph))
                x += cell_len(glyph) * W
            if style and style.underline:
                width = cell_len(text) * W
                paths[f'fill="{ink}"'].append(_box(x - width, y + H - 2, width, 1))
            if any(words):
                weight = ' font-weight="bold"' if style and style.bold else ""
                texts.append(
                    f'<g fill="{ink}"{weight}>{"".join(_word(each, y) for each in words if each)}</g>'
                )
    width, height = columns * W + 2 * MARGIN, rows * H + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">',
            f'<rect width="{width}" height="{height}" rx="10" fill="{paper}"/>',
            f'<g transform="translate({MARGIN} {MARGIN})" font-family="{FONTS}" font-size="15"',
            " style=\"font-variant-ligatures:none;font-feature-settings:'calt' 0\">",
            *backgrounds,
            *(f'<path {paint} d="{"".join(parts)}"/>' for paint, parts in paths.items()),
            *texts,
            "</g></svg>\n",
        ]
    )


def _word(letters: list[tuple[int, str]], y: int) -> str:
    """Browsers put each letter in its cell. librsvg heeds only the first place, so a text is one word."""
    places, content = " ".join(str(x) for x, _ in letters), "".join(glyph for _, glyph in letters)
    return f'<text x="{places}" y="{y + 14}">{escape(content)}</text>'


def _colours(style: Style, paper: str) -> tuple[str, str]:
    ink = style.color.get_truecolor().hex if style.color else "#ccc"
    behind = style.bgcolor.get_truecolor().hex if style.bgcolor else paper
    return (behind, ink) if style.reverse else (ink, behind)


def _box(x: float, y: float, width: float, height: float) -> str:
    return f"M{x:g} {y:g}h{width:g}v{height:g}h{-width:g}z"


def _shape(glyph: str, x: int, y: int, ink: str) -> tuple[str, str] | None:
    """How it is painted, and its path."""
    if glyph in _STROKES:
        return f'fill="none" stroke="{ink}"', f"M{x} {y}{_STROKES[glyph]}"
    if glyph in _BLOCKS:
        left, top, width, height = _BLOCKS[glyph]
        return f'fill="{ink}"', _box(x + left, y + top, width, height)
    if glyph in _SHADES:
        return f'fill="{ink}" opacity="{_SHADES[glyph]}"', _box(x, y, W, H)
    if "\u2800" < glyph <= "\u28ff":
        dots = (place for bit, place in enumerate(_DOTS) if ord(glyph) >> bit & 1)
        path = "".join(f"M{x + (i + 0.5) * W / 2:g} {y + (j + 0.5) * H / 4:g}h0" for i, j in dots)
        return f'stroke="{ink}" stroke-width="2.8" stroke-linecap="round"', path
    return None
