"""Each ad as a JSON object, which models read as they would a candidate, and which the prediction log copies."""

from collections.abc import Mapping
from functools import partial

import msgspec
import numpy as np

from fmserve.catalog.ad_columns import Column
from fmserve.features.text.texts import Texts
from fmserve.kernels.compiling import Bytes, Ints, Longs, WritableBytes, WritableLongs, inline, kernel

_QUOTE, _COMMA, _CLOSE_LIST = b'",]'
_ADS_AT_ONCE = 4096  # Their text stays in the processor's cache while each column is added.
_NEEDS_ESCAPE = np.array([byte < 32 or byte in b'"\\' for byte in range(256)])


def write_ads(columns: Mapping[str, Column], count: int) -> Texts:
    """A comma follows each object. Every ad must have an item in some column."""
    members = []
    for name, column in columns.items():
        opening = np.frombuffer(msgspec.json.encode(name) + (b":[" if column.is_list else b":"), np.uint8)
        members.append((partial(_write_member, opening, column.is_list, *_escaped(column.values)), column))
    sizes = np.zeros(count, np.int64)
    for write, column in members:
        write(column.codes, column.ads, sizes, np.empty(0, np.uint8))
    offsets = np.append(0, (sizes + len("{}")).cumsum())
    text, ends = np.empty(offsets[-1], np.uint8), offsets[:-1] + 1
    for first in range(0, count, _ADS_AT_ONCE):
        for write, column in members:
            start, end = column.ads.searchsorted(np.array([first, first + _ADS_AT_ONCE], np.int32))
            write(column.codes[start:end], column.ads[start:end], ends, text)
    text[offsets[:-1]], text[ends - 1], text[ends] = b"{},"
    return Texts(text, offsets)


def _escaped(values: Texts) -> tuple[Bytes, Longs]:
    if _NEEDS_ESCAPE[values.data].any():
        values = Texts.of(msgspec.json.encode(value)[1:-1].decode() for value in values.some(range(values.count)))
    return values.data, values.offsets


@inline
def _copy(source: Bytes, start: int, end: int, text: WritableBytes, at: int) -> int:
    for byte in range(end - start if len(text) else 0):
        text[np.uint64(at + byte)] = source[np.uint64(start + byte)]
    return at + end - start


@inline
def _put(byte: int, text: WritableBytes, at: int) -> int:
    if len(text):
        text[at] = byte
    return at + 1


@kernel
def _write_member(
    opening: Bytes,
    is_list: bool,
    values: Bytes,
    offsets: Longs,
    codes: Ints,
    ads: Ints,
    ends: WritableLongs,
    text: WritableBytes,
) -> None:
    """Add one column, and a comma, at each ad's end in the text, and move that end. With no text it only measures."""
    for item in range(len(ads)):
        ad, at = ads[item], ends[ads[item]]
        if item == 0 or ads[item - 1] != ad:
            at = _copy(opening, 0, len(opening), text, at)
        at = _copy(values, offsets[codes[item]], offsets[codes[item] + 1], text, _put(_QUOTE, text, at))
        at = _put(_QUOTE, text, at)
        if is_list and (item + 1 == len(ads) or ads[item + 1] != ad):
            at = _put(_CLOSE_LIST, text, at)
        ends[ad] = _put(_COMMA, text, at)
