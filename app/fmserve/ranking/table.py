"""Each ad's side of the equation, summed once for a model and a catalog, and laid out for the search."""

import math
from typing import Annotated, BinaryIO, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.features.entries import Entries
from fmserve.kernels.compiling import DoubleMatrix, Ints, Layout, WritableDoubleMatrix, array_type, kernel, read_only
from fmserve.models.container import Container, map_file, pack
from fmserve.models.fm.equation import FmWeights, sum_side
from fmserve.models.fm.family import FactorizationMachine
from fmserve.models.model import Model
from fmserve.ranking.catalog import Catalog
from fmserve.ranking.suiting import encode_for_model, given_fields

BLOCK = 256
COARSE_MAX = 127
UNROLL = 4  # The coarse vectors are padded with zeros to a multiple of this.
# A side is L, P and N, then s. `terms` has the same three, then the bid.
LINEAR, PAIRS, SQUARES, VECTOR = range(4)
BID = VECTOR
# The columns of `bounds`. STEP is what one unit of a coarse vector stands for.
MAX_LINEAR, MAX_PAIRS, MIN_SQUARES, MAX_SQUARES, MAX_NORM, MAX_BID, STEP, MAGNITUDE = range(8)
_BLOCKS_AT_ONCE = 64
_LAYOUT: Layout = {
    "sides": (np.float64, 2),
    "order": (np.int32, 1),
    "terms": (np.float64, 3),
    "coarse": (np.int8, 3),
    "bounds": (np.float64, 2),
    "fields": (np.int32, 1),
}


class AdTable(NamedTuple):
    """Scores come from `sides` alone. The rest only rules ads out, and is in blocks of like ads, best first."""

    sides: DoubleMatrix  # In the catalog's order.
    order: Ints  # The ad at each position. The last block is filled up with copies of its last ad.
    terms: Annotated[NDArray[np.float64], array_type(np.float64, 3)]  # [block, term, position]
    coarse: Annotated[NDArray[np.int8], array_type(np.int8, 3)]  # s rounded to bytes: [block, factor, position]
    bounds: DoubleMatrix
    fields: Ints  # The model's fields that the catalog gives.

    @classmethod
    def of(cls, container: Container) -> Self:
        return cls._make(read_only(container.arrays[name], _LAYOUT[name][0]) for name in cls._fields)


def map_table(file: BinaryIO) -> Container:
    return map_file(file, "table", lambda _: _LAYOUT)


def table_weights(model: Model) -> FmWeights:
    if not isinstance(model.family, FactorizationMachine):
        raise InputError("only a factorization machine has a table of ads")
    return model.family.weights


def build_table(model: Model, catalog: Catalog) -> Container:
    """Raises InputError if an ad does not suit the model, as when a numeric field holds a word."""
    fields = given_fields(catalog, model)
    sides = np.empty((len(catalog), VECTOR + model.V.shape[1]))
    for run, encoder in encode_for_model(catalog, model):
        _sum_ads(table_weights(model), encoder.entries, sides[run])
    if not model.normalize:  # Then L and P are only ever added, and their sum gives a tighter bound.
        sides[:, PAIRS] += sides[:, LINEAR]
        sides[:, LINEAR] = 0

    norms = np.sqrt(np.einsum("ij,ij->i", sides[:, VECTOR:], sides[:, VECTOR:]))
    order = _order_ads(sides, norms, model.normalize)
    blocks = order.reshape(-1, BLOCK)
    terms = np.empty((len(blocks), BID + 1, BLOCK))
    coarse = np.zeros((len(blocks), UNROLL * math.ceil(model.V.shape[1] / UNROLL), BLOCK), np.int8)
    bounds = np.empty((len(blocks), MAGNITUDE + 1))
    for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
        some = slice(start, start + _BLOCKS_AT_ONCE)
        columns = sides[blocks[some]].transpose(0, 2, 1)
        terms[some, :VECTOR] = columns[:, :VECTOR]
        steps = bounds[some, STEP] = np.abs(columns[:, VECTOR:]).max(axis=(1, 2), initial=1e-300) / COARSE_MAX
        coarse[some, : model.V.shape[1]] = np.rint(columns[:, VECTOR:] / steps[:, None, None])
    terms[:, BID] = catalog.bids[blocks] if len(catalog.bids) else 1
    bounds[:, [MAX_LINEAR, MAX_PAIRS, MAX_SQUARES, MAX_BID]] = terms.max(axis=2)
    bounds[:, MIN_SQUARES] = terms[:, SQUARES].min(axis=1)
    bounds[:, MAX_NORM] = norms[blocks].max(axis=1)
    bounds[:, MAGNITUDE] = np.abs(terms[:, :SQUARES]).max(axis=(1, 2))
    return pack("table", {}, AdTable(sides, order, terms, coarse, bounds, fields)._asdict())


def _order_ads(sides: NDArray[np.float64], norms: NDArray[np.float64], normalize: bool) -> NDArray[np.int32]:
    """Sort by the part of φ that needs no context, then by norm within each stratum, so that bounds are tight."""
    squares = np.maximum(sides[:, SQUARES], 1) if normalize else 1
    order = np.argsort(-(sides[:, LINEAR] / np.sqrt(squares) + sides[:, PAIRS] / squares**2), kind="stable")
    stratum = BLOCK * math.isqrt(len(order) // BLOCK + 1)
    for start in range(0, len(order), stratum):
        ads = order[start : start + stratum]
        ads[:] = ads[np.argsort(-norms[ads], kind="stable")]
    return np.pad(order, (0, -len(order) % BLOCK), "edge").astype(np.int32)


@kernel
def _sum_ads(weights: FmWeights, entries: Entries, sides: WritableDoubleMatrix) -> None:
    for ad in range(len(sides)):
        start, end = entries.part_starts[ad + 1], entries.part_starts[ad + 2]
        side = sides[ad]
        side[LINEAR], side[PAIRS], side[SQUARES] = sum_side(weights, entries.items, start, end, side[VECTOR:])
