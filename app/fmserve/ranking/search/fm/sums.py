"""The sums of a context or of an ad, and the margin of the two together."""

from fmserve.features.entries import Entries
from fmserve.kernels.compiling import DoubleMatrix, Doubles, Ints, WritableDoubleMatrix, WritableDoubles, inline, kernel
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import prefetch
from fmserve.models.fm.equation import FmWeights, dot, margin, prefetch_weights, sum_part

# The sums of one part of a row are L, P and N, then s.
LINEAR, PAIRS, SQUARES, VECTOR = range(4)
_ADS_AHEAD = 16


@inline
def _write_sums(weights: FmWeights, entries: Entries, part: int, end_part: int, sums: WritableDoubles) -> None:
    start, end = entries.part_starts[part], entries.part_starts[end_part]
    prefetch_weights(weights, entries.items, start, end)
    sums[LINEAR], sums[PAIRS], sums[SQUARES] = sum_part(weights, entries.items, start, end, sums[VECTOR:])


@inline
def prefetch_sums(ad_sums: DoubleMatrix, ad: int) -> None:
    size = 8 * ad_sums.shape[1]
    for offset in range(0, size, 64):
        prefetch(ad_sums, size * ad + offset)
    prefetch(ad_sums, size * ad + size - 1)


@inline
def ad_margin(weights: FmWeights, context: Doubles, sums: Doubles) -> float:
    pairs = context[PAIRS] + sums[PAIRS] + dot(context[VECTOR:], sums[VECTOR:])
    return margin(weights, context[LINEAR] + sums[LINEAR], pairs, context[SQUARES] + sums[SQUARES])


@kernel
def sum_ads(weights: FmWeights, entries: Entries, ad_sums: WritableDoubleMatrix) -> None:
    for ad in range(len(ad_sums)):
        _write_sums(weights, entries, ad + 1, ad + 2, ad_sums[ad])


@kernel
def find_ad_margins(
    weights: FmWeights,
    ad_sums: DoubleMatrix,
    context: WritableDoubles,
    entries: Entries,
    counts: Ints,
    ads: Ints,
    margins: WritableDoubles,
) -> None:
    """As `KnownAds.find_margins`. The last context's sums are left in `context`."""
    end = 0
    for request in range(len(counts)):
        start, end = end, end + max(counts[request], 0)
        if entries.requests[request].rows == 0:
            continue
        for at in range(start, min(start + _ADS_AHEAD, end)):
            prefetch_sums(ad_sums, ads[at])
        part = entries.requests[request].first_part
        _write_sums(weights, entries, part, part + 2, context)
        for at in range(start, end):
            if at + _ADS_AHEAD < end:
                prefetch_sums(ad_sums, ads[at + _ADS_AHEAD])
            if ads[at] != ABSENT:
                margins[at] = ad_margin(weights, context, ad_sums[ads[at]])
