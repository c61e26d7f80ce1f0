"""A typed value becomes the text that the same value means in a request. A missing one is empty."""

import functools
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fmserve.errors import InputError, quote
from fmserve.features.python_values import EXACT_FLOATS_BELOW
from fmserve.features.values import number_category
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
    try:
        return _text_of_array(values)
    except pa.ArrowException:
        raise InputError(f"column {quote(column)} has the type {quote(str(values.type))}. {_EXPECTED}") from None


def _text_of_array(values: Array) -> Array:
    if pa.types.is_dictionary(values.type):
        return _text_of_array(values.dictionary).take(values.indices).fill_null("")
    if values.type == pa.uuid():
        return pa.array([str(value or "") for value in values.to_pylist()], TEXT)
    if not (pa.types.is_floating(values.type) or pa.types.is_decimal(values.type)):
        return values.cast(TEXT).fill_null("")
    if values.type == pa.float16():
        values = values.cast(pa.float32())
    distinct = values.dictionary_encode()
    numbers, texts = distinct.dictionary, distinct.dictionary.cast(TEXT)
    if values.type == pa.float32():
        is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), EXACT_FLOATS_BELOW))
        texts = pc.if_else(is_whole, numbers.cast(pa.float64()).cast(TEXT), texts)
    return pa.array(map(text_of_number, texts.to_pylist()), TEXT, size=len(texts)).take(distinct.indices).fill_null("")


def text_of_values(values: list[Any], column: str) -> Array:
    """The values are those of JSON, and not nested."""
    kinds = set(map(type, values)) - {type(None)}
    if strange := [kind for kind in kinds if not issubclass(kind, str | int | float)]:
        raise InputError(f"column {quote(column)} holds a {strange[0].__name__}. {_EXPECTED}")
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
