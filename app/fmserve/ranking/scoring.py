"""Known ads, by id: each costs one lookup and one dot product."""

from fmserve.features.json_text import CLOSE_LIST, OPEN_LIST, QUOTE, next_item, read_value, skip_space, starts_number
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.tally import Tally, count_missing, count_scores, count_values
from fmserve.features.values import SPARE, category_of_number, category_of_text
from fmserve.features.workspace import END_OF_PIECE, Workspace
from fmserve.kernels.compiling import (
    DoubleMatrix,
    Doubles,
    Ints,
    WritableBytes,
    WritableDoubles,
    WritableInts,
    inline,
    kernel,
)
from fmserve.kernels.hash_table import ABSENT, HashTable, find, find_in, prefetch_bucket, word_of
from fmserve.kernels.intrinsics import byte_at, prefetch
from fmserve.models.fm.equation import FmWeights, dot, margin, sum_side
from fmserve.models.link import Link, probability
from fmserve.ranking.table import LINEAR, PAIRS, SQUARES, VECTOR

# In place of a list's count of ids. Any lower count is BAD_ID minus the index of the id at fault.
NOT_A_LIST, TOO_MANY, BAD_ID = -1, -2, -3
UNKNOWN_AD = -1.0  # In place of a probability.


@inline
def _read_ids(text: WritableBytes, at: int, index: HashTable, ads: WritableInts, ends: WritableInts, first: int) -> int:
    """Leave each id's start in `ads` and its end in `ends`, or else its ad in `ads` and ABSENT in `ends`."""
    if byte_at(text, at) != OPEN_LIST:
        return 0 if byte_at(text, at) == END_OF_PIECE else NOT_A_LIST
    count, at = 0, skip_space(text, at + 1)
    while byte_at(text, at) != CLOSE_LIST:
        start, is_string = at, byte_at(text, at) == QUOTE
        if count == MAX_CANDIDATES:
            return TOO_MANY
        if not is_string and not starts_number(byte_at(text, at)):
            return BAD_ID - count
        end, at = read_value(text, at)
        start, end = category_of_text(text, start + 1, end) if is_string else category_of_number(text, start, end)
        if start < 0:
            return BAD_ID - count
        prefetch_bucket(index, word_of(text, start, end - start), end - start, 0)
        if start >= len(text) - SPARE:  # The next number may overwrite this one.
            start, end = find(index, text, start, end - start, 0), ABSENT
        ads[first + count], ends[first + count] = start, end
        count, at = count + 1, next_item(text, at)
    return count


@kernel
def find_ads(
    text: WritableBytes, lengths: WritableInts, index: HashTable, ads: WritableInts, ends: WritableInts
) -> None:
    """Look up lists of ids, one to a piece. Each piece's length is replaced by its count, and its ads are appended."""
    at, found = 0, 0
    for piece in range(len(lengths)):
        count = _read_ids(text, at, index, ads, ends, found)
        for place in range(found, found + count):
            if ends[place] != ABSENT:
                start, length = ads[place], ends[place] - ads[place]
                word = word_of(text, start, length)
                ads[place] = find_in(index, prefetch_bucket(index, word, length, 0), word, text, start, length, 0)
        at, found = at + lengths[piece] + 1, found + max(count, 0)
        lengths[piece] = count


@inline
def ad_probability(weights: FmWeights, link: Link, context: Doubles, sides: DoubleMatrix, ad: int) -> float:
    side = sides[ad]
    pairs = context[PAIRS] + side[PAIRS] + dot(context[VECTOR:], side[VECTOR:])
    return probability(link, margin(weights, context[LINEAR] + side[LINEAR], pairs, context[SQUARES] + side[SQUARES]))


@kernel
def score_ads(
    weights: FmWeights,
    link: Link,
    workspace: Workspace,
    tally: Tally,
    sides: DoubleMatrix,
    counts: Ints,
    ads: Ints,
    context: WritableDoubles,
    p: WritableDoubles,
) -> int:
    """Score each request's ads into their places in `p`, and leave the last context's side in `context`.

    A request without a list of ads is counted as one row. Returns how many ads were unknown.
    """
    end, rows, unknown = 0, 0, 0
    for request in range(len(counts)):
        start, end = end, end + max(counts[request], 0)
        if workspace.requests[request].rows == 0 or counts[request] < 0:
            continue
        for at in range(start, end):
            for offset in range(0, 8 * sides.shape[1] + 56, 64):
                prefetch(sides, 8 * sides.shape[1] * ads[at] + offset)
        # The second part holds the rows for the context's missing fields.
        part = workspace.requests[request].first_part
        first, last = workspace.part_starts[part], workspace.part_starts[part + 2]
        context[LINEAR], context[PAIRS], context[SQUARES] = sum_side(
            weights, workspace.entries, first, last, context[VECTOR:]
        )
        known = 0
        for at in range(start, end):
            known += ads[at] != ABSENT
            p[at] = UNKNOWN_AD if ads[at] == ABSENT else ad_probability(weights, link, context, sides, ads[at])
        count_scores(tally, p, start, end)
        count_values(tally, workspace, first, last, max(known, 1))
        rows, unknown = rows + max(known, 1), unknown + end - start - known
    count_missing(tally, workspace, rows)
    return unknown
