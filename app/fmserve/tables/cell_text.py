"""A typed value becomes the text that the same value means in a request. A missing one is empty."""

import functools
from contextlib import suppress
from typing import Any

import pyarrow as pa

from fmserve.errors import InputError, quote
from fmserve.features.json.python_rows import widen
from fmserve.features.text.values import number_category
from fmserve.tables.arrow import TEXT, Array

_EXPECTED = "Expected UTF-8 text, numbers, booleans, times, or lists and objects of those"


@functools.lru_cache(1 << 16)
def text_of_number(number: str) -> str:
    """NaN is missing, as a data frame means it. A number that no request could send stays as it was written."""
    if number.lstrip("-").lower() in ("", "nan"):
        return ""
    try:
        return number_category(number) if number[-1].isdigit() else number
    except InputError:
        return number


def text_of_array(values: Array, column: str) -> Array:
    """Numbers, and values that were dictionary-encoded, come dictionary-encoded: each is spelt only once."""
    try:
        return _text_of_array(values)
    except pa.ArrowException:
        raise InputError(f"column {quote(column)} has the type {quote(str(values.type))}. {_EXPECTED}") from None


def _text_of_array(values: Array) -> Array:
    if values.type == pa.float16():
        values = pa.array(widen(values.to_numpy(zero_copy_only=False)))
    if pa.types.is_integer(values.type) or _has_fractions(values):
        values = values.dictionary_encode()
    if not pa.types.is_dictionary(values.type):
        return _spell(values)
    texts = pa.concat_arrays([_spell(values.dictionary), pa.array([""], TEXT)])
    codes = values.indices.cast(pa.int32()).fill_null(len(texts) - 1)
    return pa.DictionaryArray.from_arrays(codes, texts, safe=False)


def _has_fractions(values: Array) -> bool:
    return bool(pa.types.is_floating(values.type) or pa.types.is_decimal(values.type))


def _spell(values: Array) -> Array:
    if values.type == pa.uuid():
        return pa.array([str(value or "") for value in values.to_pylist()], TEXT)
    if values.type == pa.float32():
        values = pa.array(widen(values.to_numpy(zero_copy_only=False)))
    texts = values.cast(TEXT).fill_null("")
    return pa.array(map(text_of_number, texts.to_pylist()), TEXT, size=len(texts)) if _has_fractions(values) else texts


def text_of_values(values: list[Any], column: str) -> Array:
    """The values are those of JSON, and not nested."""
    kinds = set(map(type, values)) - {type(None)}
    if strange := [kind for kind in kinds if not issubclass(kind, str | int | float)]:
        raise InputError(f"column {quote(column)} holds a value of the type {strange[0].__name__}. {_EXPECTED}")
    if kinds == {int}:
        with suppress(OverflowError):
            return pa.array(values, pa.int64()).cast(TEXT).fill_null("")
    try:
        if kinds <= {str}:
            return pa.array(values, TEXT).fill_null("")
        return pa.array(map(_text_of_value, values), TEXT, size=len(values))
    except UnicodeError:
        raise InputError(f"column {quote(column)} holds text that is not valid Unicode") from None


def _text_of_value(value: str | float | None) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return text_of_number(repr(value))
    if isinstance(value, int):
        return int.__repr__(value)
    return value or ""
