"""Finds the keys, tokens and passwords among settings, and masks them for showing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

MASK = "<masked>"

_SECRET_NAME = re.compile(
    r"(api|access|auth|private|secret|subscription)_?(key|token)|pass(word|wd|phrase)|credential"
    r"|(^|_)(secrets?|auth|authorization|bearer|cookie|pwd|pass)$"
)
_POINTS_TO_ONE = re.compile(r"_(env|var|variable|file|path|name|header|column|type)$")
# These names are as often a column's or a vocabulary's, so the value decides.
_SECRET_IF = {
    "token": re.compile(r"[\w.+/=~-]{8,}", re.ASCII),
    "key": re.compile(r"(?=.*[\d-])[\w.+/=~-]{12,}", re.ASCII),
}
# Under any name. Each alternative has one group, the secret.
_IN_TEXT = re.compile(
    r"://[^/\s:@]*:([^/\s]+)@|[?&](?:[\w-]*(?:key|token|secret|password)|sig)=([^&\s]+)"
    r"|\bBearer ([\w.+/=~-]{16,})|(?<!\w)(sk-[\w-]{16,}|(?:hf|ghp)_[A-Za-z0-9]{20,}|" + MASK + ")"
)


def secrets_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each secret in a value at any depth, after the dotted name of its place."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from secrets_in(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            if not isinstance(item, int):  # a reward's arguments may hold a million token ids
                yield from secrets_in(item, name)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        if _is_secret(name, str(value)):
            yield name, str(value)
        else:
            yield from ((name, "".join(groups)) for groups in _IN_TEXT.findall(str(value)))


def has_secrets(value: Any) -> bool:
    return any(secrets_in(value))


def masked(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {key: masked(item, f"{name}.{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, name) for item in value]
    for _, secret in secrets_in(value, name):
        value = str(value).replace(secret, MASK)
    return value


def masked_override(override: str) -> str:
    """For KEY=VALUE, as it was typed. Any other word of a command passes through."""
    key, equals, text = override.partition("=")
    has_args = "args" in key or ("functions" in key and "args" in text)
    if not has_args or not text.lstrip().startswith(("{", "[")):
        return key + equals + masked(text, key)
    import yaml  # slow to import, and seldom needed

    try:
        value = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        return f"{key}={MASK}"
    if (shown := masked(value, key)) == value:
        return override
    return f"{key}={yaml.dump(shown, default_flow_style=True, sort_keys=False, width=2**30).strip()}"


def scrubbed(text: str, values: Any) -> str:
    """Free text, such as a traceback, without the secrets that `values` hold."""
    for _, secret in secrets_in(values):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret.removeprefix('Bearer '))}(?![^\W_])", MASK, text)
    return text


def _is_secret(name: str, text: str) -> bool:
    parts = [re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", part).lower() for part in name.split(".")]
    if text in ("", "EMPTY") or _POINTS_TO_ONE.search(parts[-1]):  # vLLM's servers take EMPTY for no key
        return False
    shape = _SECRET_IF.get(parts[-1].rpartition("_")[2])
    return any(map(_SECRET_NAME.search, parts)) or bool(shape and shape.fullmatch(text))
