"""An ad as a catalog keeps it: a flat dict, whose values are texts as a table's cells would hold them."""

from collections.abc import Mapping

import msgspec

from fmserve.errors import InputError, RequestError
from fmserve.features.json.nested_values import flatten
from fmserve.features.json.python_rows import to_json
from fmserve.features.limits import MAX_DEPTH
from fmserve.features.text.values import number_category

# An empty list leaves a column empty. So does "", except to the models that take it as a value.
AdRecord = dict[str, str | list[str]]

_decode = msgspec.json.Decoder(float_hook=number_category).decode


def record_of(ad: object, place: str) -> AdRecord:
    """From a dict with values as in a request. Nested ones go under their dotted paths."""
    if not isinstance(ad, Mapping):
        raise InputError(f"{place}: expected a dict of fields, not {type(ad).__name__}")
    record: AdRecord = {}
    for name, value in ad.items():
        try:
            plain = value if type(value) is str else _decode(to_json(value))
            for path, text, is_listed in flatten(str(name), plain, MAX_DEPTH):
                cell = [] if text is None else [text] if is_listed else text
                earlier = record.get(path)
                if isinstance(earlier, list):
                    earlier += _as_list(cell)
                else:
                    record[path] = cell if earlier is None else [earlier, *_as_list(cell)]
        except (InputError, RequestError, msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{place}, field {name!r}: {error}") from None
    return record


def _as_list(cell: str | list[str]) -> list[str]:
    return [cell] if isinstance(cell, str) else cell


def values_in(cell: str | list[str]) -> list[str]:
    return [value for value in _as_list(cell) if value]
