"""A context's or an ad's side of the equation, and the margin of the two together."""

from fmserve.features.entries import Entries
from fmserve.kernels.compiling import DoubleMatrix, Doubles, Ints, WritableDoubleMatrix, WritableDoubles, inline, kernel
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import prefetch
from fmserve.models.fm.equation import FmWeights, dot, margin, prefetch_weights, sum_side

# A side is L, P and N, then s.
LINEAR, PAIRS, SQUARES, VECTOR = range(4)
_ADS_AHEAD = 16


@inline
def _write_side(weights: FmWeights, entries: Entries, part: int, end_part: int, side: WritableDoubles) -> None:
    start, end = entries.part_starts[part], entries.part_starts[end_part]
    prefetch_weights(weights, entries.items, start, end)
    side[LINEAR], side[PAIRS], side[SQUARES] = sum_side(weights, entries.items, start, end, side[VECTOR:])


@inline
def prefetch_side(sides: DoubleMatrix, ad: int) -> None:
    size = 8 * sides.shape[1]
    for offset in range(0, size, 64):
        prefetch(sides, size * ad + offset)
    prefetch(sides, size * ad + size - 1)


@inline
def ad_margin(weights: FmWeights, context: Doubles, side: Doubles) -> float:
    pairs = context[PAIRS] + side[PAIRS] + dot(context[VECTOR:], side[VECTOR:])
    return margin(weights, context[LINEAR] + side[LINEAR], pairs, context[SQUARES] + side[SQUARES])


@kernel
def sum_ads(weights: FmWeights, entries: Entries, sides: WritableDoubleMatrix) -> None:
    for ad in range(len(sides)):
        _write_side(weights, entries, ad + 1, ad + 2, sides[ad])


@kernel
def find_ad_margins(
    weights: FmWeights,
    sides: DoubleMatrix,
    context: WritableDoubles,
    entries: Entries,
    counts: Ints,
    ads: Ints,
    margins: WritableDoubles,
) -> None:
    """As `KnownAds.find_margins`. The last context's side is left in `context`."""
    end = 0
    for request in range(len(counts)):
        start, end = end, end + max(counts[request], 0)
        if entries.requests[request].rows == 0:
            continue
        for at in range(start, min(start + _ADS_AHEAD, end)):
            prefetch_side(sides, ads[at])
        part = entries.requests[request].first_part
        _write_side(weights, entries, part, part + 2, context)
        for at in range(start, end):
            if at + _ADS_AHEAD < end:
                prefetch_side(sides, ads[at + _ADS_AHEAD])
            if ads[at] != ABSENT:
                margins[at] = ad_margin(weights, context, sides[ads[at]])
