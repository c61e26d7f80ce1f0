"""An explanation's `fields` and `pairs` as JSON, largest first. One kernel writes them, since pairs are many."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec import Raw

from fmserve.features.text.pieces import find_byte
from fmserve.kernels.compiling import (
    Bytes,
    Doubles,
    Longs,
    WritableBytes,
    WritableDoubles,
    WritableLongs,
    inline,
    kernel,
)
from fmserve.kernels.decimals import most_bytes, write_number
from fmserve.kernels.intrinsics import copy_bytes
from fmserve.models.family import MarginTerms

_FIXED = (
    b'{"field":',
    b',"weight":',
    b',"values":',
    b"},",
    b'{"fields":[',
    b",",
    b'],"interaction":',
    b',"values":[',
    b"]},",
)
_FIELD, _WEIGHT, _VALUES, _END_OF_FIELD, _FIELDS, _COMMA, _INTERACTION, _SUMMARIES, _END_OF_PAIR = range(len(_FIXED))
_FIXED_LINES = b"\n".join(_FIXED) + b"\n"
_NEWLINE, _OPEN_LIST, _CLOSE_LIST = b"\n[]"
_AT_ONCE = 32
_encode_lines = msgspec.json.Encoder().encode_lines


def terms_as_json(
    terms: MarginTerms, labels: Sequence[object], values: Sequence[list[str]], summaries: Sequence[str]
) -> tuple[Raw, Raw, float]:
    """Returns the two JSON lists, and the sum of all their terms. A pair that adds nothing is left out.

    `labels`, `values` and `summaries` each have an item for each field.
    """
    weights, pairs = terms.weights, terms.pairs.reshape(-1)
    by_weight, places, sizes = np.empty(len(weights), np.int64), np.empty(len(pairs), np.int64), np.empty(len(pairs))
    count, total = _list_terms(weights, pairs, by_weight, places, sizes)
    places = places[sizes[:count].argsort()]
    in_pairs, lists = _encode_lines([*labels, *summaries]), _encode_lines(values)
    text = np.frombuffer(b"".join([_FIXED_LINES, in_pairs, lists, bytes(_AT_ONCE)]), np.uint8)
    count = len(labels) + len(places)
    # A field's lines are in its own item, and at most twice in its pair with itself and once in each of the others.
    size = (len(labels) + 2) * len(in_pairs) + len(lists) + count * len(_FIXED_LINES) + most_bytes(count, 2)
    out, starts = np.empty(size + _AT_ONCE, np.uint8), np.empty(len(_FIXED) + 3 * len(labels) + 1, np.int64)
    middle, end = _write_terms(text, starts, weights, by_weight, pairs, places, out)
    return Raw(out.data[:middle]), Raw(out.data[middle:end]), total


@kernel
def _list_terms(
    weights: Doubles, pairs: Doubles, by_weight: WritableLongs, places: WritableLongs, sizes: WritableDoubles
) -> tuple[int, float]:
    """Sort the few fields, and list the pairs that are not 0 for NumPy to sort. Returns their count, and the sum."""
    count, total = 0, 0.0
    for field in range(len(weights)):  # Even a NaN must leave no place unwritten.
        by_weight[field] = field
    for field in range(len(weights)):
        rank = 0
        for other in range(len(weights)):
            is_tied = abs(weights[other]) == abs(weights[field])
            rank += (abs(weights[other]) > abs(weights[field])) | (is_tied & (other < field))
        by_weight[rank], total = field, total + weights[field]
    for place in range(len(pairs)):
        places[count], sizes[count], total = place, abs(pairs[place]), total + pairs[place]
        count += pairs[place] != 0
    return count, total


@inline
def _copy_line(text: Bytes, starts: Longs, line: int, out: WritableBytes, to: int) -> int:
    """A short one takes no loop, whose end would be mispredicted."""
    start, end = starts[np.uint64(line)], starts[np.uint64(line + 1)] - 1
    copy_bytes(text, start, start + _AT_ONCE, out, to)
    if end - start > _AT_ONCE:
        copy_bytes(text, start, end, out, to)
    return int(to + end - start)


@inline
def _copy_two(text: Bytes, starts: Longs, fixed: int, line: int, out: WritableBytes, to: int) -> int:
    return _copy_line(text, starts, line, out, _copy_line(text, starts, fixed, out, to))


@inline
def _close_list(out: WritableBytes, start: int, end: int) -> int:
    """Its items, each with a comma after it, are from `start + 1` to `end`."""
    end = max(end, start + 2)
    out[start], out[end - 1] = _OPEN_LIST, _CLOSE_LIST
    return end


@kernel
def _write_terms(
    text: Bytes,
    starts: WritableLongs,
    weights: Doubles,
    by_weight: Longs,
    pairs: Doubles,
    places: Longs,
    out: WritableBytes,
) -> tuple[int, int]:
    """The text's lines are the fixed ones, then the fields' labels, summaries and values. `starts` is scratch for them.

    `places` are in the matrix of pairs, smallest first. Returns where each of the two lists ends.
    """
    starts[0], count = 0, len(weights)
    for line in range(1, len(starts)):
        starts[line] = find_byte(text, starts[line - 1], _NEWLINE) + 1
    label, summary, values, to = len(_FIXED), len(_FIXED) + count, len(_FIXED) + 2 * count, 1
    for field in by_weight:
        to = _copy_line(text, starts, _WEIGHT, out, _copy_two(text, starts, _FIELD, label + field, out, to))
        to = _copy_two(text, starts, _VALUES, values + field, out, write_number(weights[field], out, to))
        to = _copy_line(text, starts, _END_OF_FIELD, out, to)
    middle = _close_list(out, 0, to)
    to = middle + 1
    for index in range(len(places) - 1, -1, -1):
        one, other = divmod(places[index], count)
        to = _copy_two(text, starts, _FIELDS, label + one, out, to)
        to = _copy_line(text, starts, _INTERACTION, out, _copy_two(text, starts, _COMMA, label + other, out, to))
        to = _copy_two(text, starts, _SUMMARIES, summary + one, out, write_number(pairs[places[index]], out, to))
        to = _copy_line(text, starts, _END_OF_PAIR, out, _copy_two(text, starts, _COMMA, summary + other, out, to))
    return middle, _close_list(out, middle, to)
