"""A row's values in its caller's own spelling, which the encoder does not keep."""

from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import suppress

import msgspec
from msgspec import Raw

# A field's JSON past this is shown as text and not parsed, which would hold the GIL for too long.
_LONGEST_JSON = 1 << 16
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode = msgspec.json.Decoder(float_hook=str).decode


def values_as_sent(row: Raw, fields: Set[str]) -> dict[str, list[str]]:
    """The values that a valid row gives these fields, in order. A number or a boolean is its JSON."""
    values = defaultdict(list)
    for field, value in _given(row, fields):
        if field in fields and value not in (None, ""):
            values[field].append(str(value).lower() if isinstance(value, bool) else str(value))
    return values


def _given(row: Raw, fields: Set[str]) -> Iterator[tuple[str, object]]:
    if memoryview(row)[0] == ord("["):
        for feature, x in _decode(row):
            field, equals, value = feature.partition("=")
            yield field, value if equals else x
        return
    first_steps = {field.partition(".")[0] for field in fields}
    for key, value in _decode_members(row).items():
        if key.partition(".")[0] not in first_steps:
            continue
        yield from _leaves(key, _parsed(value))


def _parsed(value: Raw) -> object:
    with suppress(msgspec.DecodeError):  # A whole number can have more digits than Python reads.
        if len(value) <= _LONGEST_JSON:
            return _decode(value)
    return bytes(memoryview(value)[:100]).decode(errors="ignore") + "…"


def _leaves(path: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{path}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(path, inner)
    else:
        yield path, value
