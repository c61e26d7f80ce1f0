"""A row's values in its caller's own spelling, which the encoder does not keep."""

from collections import defaultdict
from collections.abc import Iterable, Set
from contextlib import suppress

import msgspec
from msgspec import Raw

from fmserve.features.json.nested_values import flatten

# A field's JSON past this is shown as text and not parsed, which would hold the GIL for too long.
_LONGEST_JSON = 1 << 16
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode = msgspec.json.Decoder(float_hook=str).decode


def values_as_sent(row: Raw, fields: Set[str], keeps_empty_strings: bool = False) -> dict[str, list[str]]:
    """The values that a valid row gives these fields, in order. A number or a boolean is its JSON."""
    values = defaultdict(list)
    for key, value in _given(row, fields):
        if isinstance(value, str) and value and key in fields:  # As most are.
            values[key].append(value)
            continue
        for field, text, _ in flatten(key, value):
            if text is not None and (text or keeps_empty_strings) and field in fields:
                values[field].append(text)
    return values


def _given(row: Raw, fields: Set[str]) -> Iterable[tuple[str, object]]:
    if memoryview(row)[0] == ord("["):
        names = ((*feature.partition("="), x) for feature, x in _decode(row))
        return [(field, value if equals else x) for field, equals, value, x in names]
    if isinstance(whole := _parsed(row), dict):
        return whole.items()
    first_steps = {field.partition(".")[0] for field in fields}
    return [
        (key, _parsed(value)) for key, value in _decode_members(row).items() if key.partition(".")[0] in first_steps
    ]


def _parsed(value: Raw) -> object:
    with suppress(msgspec.DecodeError):  # A whole number can have more digits than Python reads.
        if len(value) <= _LONGEST_JSON:
            return _decode(value)
    return bytes(memoryview(value)[:100]).decode(errors="ignore") + "…"
