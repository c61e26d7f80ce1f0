"""The ads in blocks of like ones, best first, with what it takes to rule them out. No score comes from these."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import DoubleMatrix, Layout, array_type
from fmserve.models.fm.equation import LINEAR, PAIRS, SQUARES, VECTOR

BLOCK = 256
COARSE_MAX = 127
UNROLL = 4  # The coarse vectors are padded with zeros to a multiple of this.
COARSE_WIDTH = 8  # And to a multiple of this where they are read one ad at a time.
BID = VECTOR  # `terms` has an ad's first three sums, then the bid.
# The columns of `bounds`. STEP is what one unit of a coarse vector stands for.
MAX_LINEAR, MAX_PAIRS, MIN_SQUARES, MAX_SQUARES, MAX_NORM, MAX_BID, STEP, MAGNITUDE = range(8)
_BLOCKS_AT_ONCE = 64
BLOCKS_LAYOUT: Layout = {
    "terms": (np.float64, 3),
    "coarse": (np.int8, 3),
    "coarse_by_ad": (np.int8, 3),
    "bounds": (np.float64, 2),
    "biases": (np.float32, 3),
}


class Blocks(NamedTuple):
    """The last block is filled up with copies of its last ad."""

    terms: Annotated[NDArray[np.float64], array_type(np.float64, 3)]  # [block, term, position]
    coarse: Annotated[NDArray[np.int8], array_type(np.int8, 3)]  # s rounded to bytes: [block, factor, position]
    coarse_by_ad: Annotated[NDArray[np.int8], array_type(np.int8, 3)]  # The same: [block, position, factor]
    bounds: DoubleMatrix
    # [block, 0, position] is at least the ad's P, and [block, 1, position] at least that plus the logarithm of its bid.
    biases: Annotated[NDArray[np.float32], array_type(np.float32, 3)]


def build_blocks(
    ad_sums: NDArray[np.float64], bids: NDArray[np.float64], normalize: bool
) -> tuple[Blocks, NDArray[np.int32]]:
    """Also gives the ad at each position."""
    factors = ad_sums.shape[1] - VECTOR
    norms = np.sqrt(np.einsum("ij,ij->i", ad_sums[:, VECTOR:], ad_sums[:, VECTOR:]))
    order = _order_ads(ad_sums, norms, normalize)
    blocks = np.pad(order, (0, -len(order) % BLOCK), "edge").reshape(-1, BLOCK)
    terms = np.empty((len(blocks), BID + 1, BLOCK))
    coarse = np.zeros((len(blocks), UNROLL * math.ceil(factors / UNROLL), BLOCK), np.int8)
    bounds = np.empty((len(blocks), MAGNITUDE + 1))
    for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
        some = slice(start, start + _BLOCKS_AT_ONCE)
        columns = ad_sums[blocks[some]].transpose(0, 2, 1)
        terms[some, :VECTOR] = columns[:, :VECTOR]
        steps = bounds[some, STEP] = np.abs(columns[:, VECTOR:]).max(axis=(1, 2), initial=1e-300) / COARSE_MAX
        coarse[some, :factors] = np.rint(columns[:, VECTOR:] / steps[:, None, None])
    terms[:, BID] = bids[blocks] if len(bids) else 1
    bounds[:, [MAX_LINEAR, MAX_PAIRS, MAX_SQUARES, MAX_BID]] = terms.max(axis=2)
    bounds[:, MIN_SQUARES] = terms[:, SQUARES].min(axis=1)
    bounds[:, MAX_NORM] = norms[blocks].max(axis=1)
    bounds[:, MAGNITUDE] = np.abs(terms[:, :SQUARES]).max(axis=(1, 2))
    by_ad = np.zeros((len(blocks), BLOCK, COARSE_WIDTH * math.ceil(factors / COARSE_WIDTH)), np.int8)
    by_ad[:, :, :factors] = coarse[:, :factors].transpose(0, 2, 1)
    with np.errstate(divide="ignore", over="ignore"):
        biases = np.stack([terms[:, PAIRS], terms[:, PAIRS] + np.log(terms[:, BID])], axis=1).astype(np.float32)
    return Blocks(terms, coarse, by_ad, bounds, np.nextafter(biases, np.float32(np.inf))), order


def _order_ads(ad_sums: NDArray[np.float64], norms: NDArray[np.float64], normalize: bool) -> NDArray[np.int32]:
    """Sort by the part of φ that needs no context, then by norm within each stratum, so that bounds are tight."""
    squares = np.maximum(ad_sums[:, SQUARES], 1) if normalize else 1
    order = np.argsort(-(ad_sums[:, LINEAR] / np.sqrt(squares) + ad_sums[:, PAIRS] / squares**2), kind="stable")
    stratum = BLOCK * math.isqrt(len(order) // BLOCK + 1)
    for start in range(0, len(order), stratum):
        ads = order[start : start + stratum]
        ads[:] = ads[np.argsort(-norms[ads], kind="stable")]
    return order.astype(np.int32)
