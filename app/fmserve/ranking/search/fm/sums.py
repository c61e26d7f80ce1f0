"""The sums of a catalog's ads, and their margins beside a context."""

from fmserve.features.entries import Entries
from fmserve.kernels.compiling import DoubleMatrix, Ints, WritableDoubleMatrix, WritableDoubles, inline, kernel
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import prefetch
from fmserve.models.fm.equation import FmWeights, WeightsAddress, ad_margin, prefetch_weights, sum_part

_ADS_AHEAD = 16


@inline
def _write_sums(weights: FmWeights, entries: Entries, part: int, end_part: int, sums: WritableDoubles) -> None:
    start, end = entries.part_starts[part], entries.part_starts[end_part]
    prefetch_weights(weights, entries.items, start, end)
    sum_part(weights, entries.items, start, end, sums)


@inline
def prefetch_sums(ad_sums: DoubleMatrix, ad: int) -> None:
    size = 8 * ad_sums.shape[1]
    for offset in range(0, size, 64):
        prefetch(ad_sums, size * ad + offset)
    prefetch(ad_sums, size * ad + size - 1)


@kernel
def sum_ads(weights: FmWeights, entries: Entries, ad_sums: WritableDoubleMatrix) -> None:
    for ad in range(len(ad_sums)):
        _write_sums(weights, entries, ad + 1, ad + 2, ad_sums[ad])


@kernel
def find_ad_margins(
    weights: WeightsAddress,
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
