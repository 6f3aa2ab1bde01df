"""Merges a layer of parsed settings over those below it, with OmegaConf."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

# OmegaConf gives `???`, `${` and the backslashes before them a meaning, and a prompt may hold any of them.
_escape = partial(quote, errors="surrogatepass")
_unescape = partial(unquote, errors="surrogatepass")


def merge(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    """Both are by dotted key. A list or a mapping in `layer` replaces the whole of the one in `base`."""
    if not layer:
        return dict(base)
    from omegaconf import OmegaConf

    cleared = {key: None for key, value in layer.items() if isinstance(value, dict)}
    merged = OmegaConf.unsafe_merge(*(_map_text(_escape, dict(each)) for each in (base, cleared, layer)))
    return _map_text(_unescape, OmegaConf.to_container(merged))


def _map_text(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(change, item) for item in value]
    return change(value) if isinstance(value, str) else value
