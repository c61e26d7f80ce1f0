"""The network, compiled. `reference.py` has its equation.

A row is a context c and an ad a, which share no field. Each part is pooled once, into its vectors e and its *sums*

    L = Σ l_f        s = Σ e_f        B = Σ_f<g e_f ∘ e_g

The row's products are then B_c + B_a + s_c ∘ s_a, and its pairs are their total. A first layer on the vectors is
(W e_c + b) + W e_a, so the context's share is computed once a request, and a known ad's only once. A part's *side* is
one row of float64: its sums, and then the bytes of its W e and of its share of any cross layers. The sums and the last
layer are in float64, and the rest in float32.
"""

from typing import Annotated, NamedTuple

import numpy as np

from fmserve.features.entries import FILL_SLOTS, Entries, EntryArray, end_of_parts
from fmserve.kernels.by_address import address_type
from fmserve.kernels.compiling import (
    DoubleMatrix,
    Doubles,
    Floats,
    IntMatrix,
    Ints,
    WritableBytes,
    WritableDoubleMatrix,
    WritableDoubles,
    WritableFloats,
    WritableIntMatrix,
    WritableInts,
    inline,
    kernel,
    subroutine,
)
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import as_floats, prefetch
from fmserve.kernels.simd import Vector, store, total
from fmserve.models.fm.equation import FmWeights, prefetch_part, prefetch_weights
from fmserve.models.network.cross import PackedCross, add_cross, copy_inputs
from fmserve.models.network.dense import (
    DenseNet,
    DenseScratch,
    activate,
    add_outputs,
    load_double,
    new_dense_scratch,
    splat_double,
)
from fmserve.models.network.layers import PADDING, WritableFloatMatrix, aligned_zeros, load, multiply, splat, unsigned
from fmserve.models.network.reference import PADDING_ROW, POOLING, Pooling

BLOCK_ROWS = 120  # Whole tiles, which go through the layers together, and their values stay in the second cache.
_ADS_AHEAD = 4
_MEAN, _NUMBER, _MEAN_VECTOR = Pooling.MEAN.value, Pooling.NUMBER.value, Pooling.MEAN_VECTOR.value


class PackedNetwork(NamedTuple):
    weights: FmWeights  # Its w0 includes the last layers' biases.
    pooling: IntMatrix
    kept_members: Ints  # That column of `pooling`. It is empty if no list is cut.
    vector_rows: int
    padded_k: int  # Each field's vector takes this many of the first layer's inputs.
    sums_width: int  # Of s, B and L, in whole cache lines. In a side, W e comes after them.
    has_pairs: bool
    takes_products: bool
    net: DenseNet
    layer_width: int  # That of W e, or 0 if the net takes the products.
    cross: PackedCross


class NetworkScratch(NamedTuple):
    """A matrix has a row for each row of a block, or for each context of a block of requests."""

    vectors: WritableFloatMatrix  # All zeros between uses, as are the next three.
    counts: WritableInts  # Of each field's entries.
    linear: WritableDoubles
    is_in_block: WritableBytes
    places: WritableInts  # Of the member of each list that is being read.
    fields: WritableInts  # Those of one part.
    rows: WritableIntMatrix  # Each one's context and part.
    spans: WritableIntMatrix  # The start and the end of each run of entries whose side is wanted.
    contexts: WritableDoubleMatrix  # These four hold sides. A context's has the biases added.
    ads: WritableDoubleMatrix
    fills: WritableDoubleMatrix
    filled_contexts: WritableDoubleMatrix  # One for each fill slot.
    cross_shares: WritableFloatMatrix
    dense: DenseScratch


NETWORK_ADDRESS, SCRATCH_ADDRESS = address_type(PackedNetwork), address_type(NetworkScratch)
NetworkAddress = Annotated[PackedNetwork, NETWORK_ADDRESS]
ScratchAddress = Annotated[NetworkScratch, SCRATCH_ADDRESS]


def side_width(network: PackedNetwork) -> int:
    return network.sums_width + (network.layer_width + network.cross.share_width) // 2


def new_scratch(network: PackedNetwork) -> NetworkScratch:
    fields, cross = len(network.pooling), network.cross
    widest = max(*network.net.hidden.widths[1:], network.padded_k, *cross.head.hidden.widths, len(cross.folded_bias))
    sides = aligned_zeros(4, BLOCK_ROWS, 2 * side_width(network)).view(np.float64)
    return NetworkScratch(
        vectors=aligned_zeros(BLOCK_ROWS, fields * network.padded_k),
        counts=np.zeros(fields, np.int32),
        places=np.zeros(fields, np.int32),
        linear=np.zeros(fields),
        is_in_block=np.zeros(fields, np.uint8),
        fields=np.zeros(fields + 1, np.int32),
        rows=np.zeros((BLOCK_ROWS, 2), np.int32),
        spans=np.zeros((BLOCK_ROWS, 2), np.int32),
        contexts=sides[0],
        ads=sides[1],
        fills=sides[2],
        filled_contexts=sides[3, : FILL_SLOTS + 1],
        cross_shares=aligned_zeros(BLOCK_ROWS, cross.share_width),
        dense=new_dense_scratch(BLOCK_ROWS, widest, max(widest, fields * network.padded_k)),
    )


@inline
def _start_places(network: PackedNetwork, scratch: NetworkScratch, entries: EntryArray) -> None:
    """Places count from 1 in a list whose first members are kept, and up to 0 in one whose last are."""
    for i in range(len(entries)):
        scratch.places[max(entries[i].field, 0)] = 0
    for i in range(len(entries)):
        if entries[i].row >= 0 and network.kept_members[entries[i].field] < 0:
            scratch.places[entries[i].field] -= 1


@inline
def _is_cut(network: PackedNetwork, scratch: NetworkScratch, field: int) -> bool:
    """Whether the list's next member is not among those that are kept."""
    scratch.places[field] += 1
    kept, place = network.kept_members[field], scratch.places[field]
    return bool(0 < kept < place or place <= kept < 0)


@inline
def _add_entries(
    network: PackedNetwork, scratch: NetworkScratch, entries: EntryArray, vectors: WritableFloats
) -> tuple[int, float]:
    """Add each entry to its field's count, weight and vector, and list the fields.

    Returns how many there are, and what the entries that have only a weight add to L.
    """
    w, V, k, given = network.weights.w, network.weights.V, network.weights.V.shape[1], 0
    cuts_lists, unpooled = len(network.kept_members) > 0, 0.0
    if cuts_lists:
        _start_places(network, scratch, entries)
    for i in range(len(entries)):
        field, row, x = unsigned(entries[i].field), entries[i].row, entries[i].x
        if row < 0 or (cuts_lists and _is_cut(network, scratch, field)) or row == network.pooling[field, PADDING_ROW]:
            continue
        if row >= network.vector_rows:
            unpooled += w[unsigned(row)] * x
            continue
        scratch.fields[unsigned(given)] = field
        given += scratch.counts[field] == 0
        scratch.counts[field] += 1
        scratch.linear[field] += w[unsigned(row)] * x
        at = field * network.padded_k
        if network.pooling[field, POOLING] == _NUMBER:
            vectors[at] += x
        else:
            for factor in range(0, k, PADDING):
                vector = load(V, row * k + factor, k - factor) * splat(x)
                store(vectors, at + factor, None, load(vectors, at + factor, None) + vector)
    return given, unpooled


@inline
def _pool(
    network: PackedNetwork, scratch: NetworkScratch, entries: EntryArray, vectors: WritableFloats, sums: WritableDoubles
) -> None:
    """Write one part's vectors and sums."""
    given, L = _add_entries(network, scratch, entries, vectors)
    fields, padded_k = scratch.fields[:given], network.padded_k
    for index in range(len(fields)):
        field, share = unsigned(fields[index]), 1.0
        if network.pooling[field, POOLING] in (_MEAN, _MEAN_VECTOR):
            share = 1 / scratch.counts[field]
            for at in range(field * padded_k, (field + 1) * padded_k, PADDING):
                store(vectors, at, None, load(vectors, at, None) * splat(share))
        L += scratch.linear[field] * (share if network.pooling[field, POOLING] == _MEAN else 1.0)
        scratch.counts[field], scratch.linear[field], scratch.is_in_block[field] = 0, 0, True
    sums[2 * padded_k] = L
    for factor in range(0, padded_k, PADDING):
        s = B = splat_double(0.0)
        for index in range(len(fields)):
            field = unsigned(fields[index])
            if network.pooling[field, POOLING] != _NUMBER:
                e = load_double(vectors, field * padded_k + factor, None)
                B, s = B + s * e, s + e
        store(sums, factor, None, s)
        store(sums, padded_k + factor, None, B)


@subroutine
def _find_sides(
    network: PackedNetwork, scratch: NetworkScratch, entries: EntryArray, count: int, sides: WritableDoubleMatrix
) -> None:
    """Of the first `scratch.spans`. They share one product, which never touches a field that none of them gives."""
    spans, runs = scratch.spans, 0
    for row in range(-_ADS_AHEAD, count):
        if row + _ADS_AHEAD < count:
            prefetch_weights(network.weights, entries, spans[row + _ADS_AHEAD, 0], spans[row + _ADS_AHEAD, 1])
        if row >= 0:
            _pool(network, scratch, entries[spans[row, 0] : spans[row, 1]], scratch.vectors[row], sides[row])
    for field in range(len(scratch.is_in_block) if count else 0):
        if scratch.is_in_block[field]:
            scratch.is_in_block[field] = False
            for start in range(field * network.padded_k, (field + 1) * network.padded_k, PADDING):
                scratch.dense.runs[runs] = start
                runs += 1
    given, floats, start = scratch.dense.runs[:runs], as_floats(sides), 2 * network.sums_width
    if not network.takes_products:
        multiply(network.net.hidden, 0, scratch.vectors, count, given, floats, start, scratch.dense.live)
    if network.cross.share_width:
        start += network.layer_width
        multiply(network.cross.shares, 0, scratch.vectors, count, given, floats, start, scratch.dense.live)
        for row in range(count):
            copy_inputs(network.cross, scratch.vectors[row], network.padded_k, floats[row, start:])
    for row in range(count):
        for run in range(runs):
            store(scratch.vectors[row], scratch.dense.runs[run], None, splat(0.0))


@inline
def _add(one: Floats, other: Floats, sums: WritableFloats) -> None:
    for at in range(0, len(sums), PADDING):
        store(sums, at, None, load(one, at, None) + load(other, at, None))


@inline
def _find_contexts(
    network: PackedNetwork, scratch: NetworkScratch, entries: Entries, first: int, count: int, parts: int
) -> None:
    """Of `count` requests, each of which has this many parts in its context."""
    for context in range(count):
        part = entries.requests[first + context].first_part
        end = part + (parts if entries.requests[first + context].rows > 0 else 0)
        scratch.spans[context, 0], scratch.spans[context, 1] = entries.part_starts[part], entries.part_starts[end]
    _find_sides(network, scratch, entries.items, count, scratch.contexts)
    for context in range(count):
        layer = as_floats(scratch.contexts[context, network.sums_width :])
        _add(layer, network.net.hidden.biases[0], layer[: network.layer_width])
        if network.cross.share_width:
            biases, share = network.cross.shares.biases[0], layer[network.layer_width :]
            _add(share, biases, share[: len(biases)])


@inline
def _products(network: PackedNetwork, one: Doubles, other: Doubles, factor: int) -> Vector:
    """Some of the B of two parts together."""
    own = load_double(one, network.padded_k + factor, None) + load_double(other, network.padded_k + factor, None)
    return own + load_double(one, factor, None) * load_double(other, factor, None)


@inline
def _join_sides(network: PackedNetwork, one: WritableDoubles, other: WritableDoubles, both: WritableDoubles) -> None:
    for factor in range(0, network.padded_k, PADDING):
        store(both, factor, None, load_double(one, factor, None) + load_double(other, factor, None))
        store(both, network.padded_k + factor, None, _products(network, one, other, factor))
    both[2 * network.padded_k] = one[2 * network.padded_k] + other[2 * network.padded_k]
    layer = network.sums_width
    _add(as_floats(one[layer:]), as_floats(other[layer:]), as_floats(both[layer:]))


@inline
def _begin_row(
    network: PackedNetwork, scratch: NetworkScratch, row: int, context: WritableDoubles, ad: WritableDoubles
) -> float:
    """φ without the layers. Leaves in `scratch` the row's products, or else what the first layer gives."""
    padded_k, pairs, values = network.padded_k, splat_double(0.0), scratch.dense.values[row]
    for factor in range(0, padded_k, PADDING):
        products = _products(network, context, ad, factor)
        pairs = pairs + products
        if network.takes_products:
            store(values, factor, None, products)
    of_context, of_ad = as_floats(context[network.sums_width :]), as_floats(ad[network.sums_width :])
    activate(of_ad, of_context, network.layer_width, values)
    _add(of_ad[network.layer_width :], of_context[network.layer_width :], scratch.cross_shares[row])
    linear = network.weights.w0 + context[2 * padded_k] + ad[2 * padded_k]
    return float(linear + total(pairs) if network.has_pairs else linear)


@inline
def _add_net(network: PackedNetwork, scratch: NetworkScratch, rows: int, margins: WritableDoubles) -> None:
    """For the rows that were begun."""
    add_outputs(network.net, 0 if network.takes_products else 1, scratch.dense, rows, margins)
    if network.cross.share_width:
        add_cross(network.cross, scratch.cross_shares, scratch.dense, rows, margins)


@inline
def _copy_side(side: Doubles, copy: WritableDoubles) -> None:
    for at in range(len(copy)):
        copy[at] = side[at]


@subroutine
def _score_block(
    network: PackedNetwork, scratch: NetworkScratch, entries: Entries, rows: int, margins: WritableDoubles
) -> None:
    """The first `scratch.rows`."""
    starts, width = entries.part_starts, scratch.ads.shape[1]
    for are_fills in range(2):
        count = 0
        for row in range(rows):
            index = scratch.rows[row, 1]
            part, span = entries.parts[index], scratch.spans[count]
            span[are_fills], span[1 - are_fills] = starts[index + are_fills], starts[index + 1] - part.fill_count
            count += part.fill_count > 0 if are_fills else not part.is_summed
        _find_sides(network, scratch, entries.items, count, scratch.fills if are_fills else scratch.ads)
    ads = fills = 0
    for row in range(rows):
        context, part = scratch.contexts[scratch.rows[row, 0]], entries.parts[scratch.rows[row, 1]]
        coming = scratch.rows[min(row + _ADS_AHEAD, rows - 1), 1]
        if entries.parts[coming].is_summed:
            prefetch_part(network.weights, entries, coming, width)
        if part.fill_count:
            _join_sides(network, context, scratch.fills[fills], scratch.filled_contexts[part.fill_slot])
            fills += 1
        ad = kept = entries.ad_sums[part.sums_at : part.sums_at + width]
        if not part.is_summed:
            ad, ads = scratch.ads[ads], ads + 1
            if part.sums_at:
                _copy_side(ad, kept)
        context = scratch.filled_contexts[part.fill_slot] if part.fill_slot else context
        margins[row] = _begin_row(network, scratch, row, context, ad)
    _add_net(network, scratch, rows, margins)


@kernel
def find_margins(
    network: NetworkAddress, scratch: ScratchAddress, entries: Entries, requests: int, margins: WritableDoubles
) -> int:
    """Write every request's margins, one after another, and return how many there are."""
    done = 0
    for first in range(0, requests, BLOCK_ROWS):
        count, rows = min(BLOCK_ROWS, requests - first), 0
        _find_contexts(network, scratch, entries, first, count, 1)
        for context in range(count):
            for part in range(entries.requests[first + context].first_part + 1, end_of_parts(entries, first + context)):
                scratch.rows[rows, 0], scratch.rows[rows, 1], rows = context, part, rows + 1
                if rows == BLOCK_ROWS:
                    _score_block(network, scratch, entries, rows, margins[done:])
                    done, rows = done + rows, 0
        _score_block(network, scratch, entries, rows, margins[done:])
        done += rows
    return done


@kernel
def sum_ads(network: NetworkAddress, scratch: ScratchAddress, entries: Entries, sides: WritableDoubleMatrix) -> None:
    """Write each ad's side."""
    for first in range(0, len(sides), BLOCK_ROWS):
        rows = min(BLOCK_ROWS, len(sides) - first)
        for row in range(rows):
            part = first + row + 1
            scratch.spans[row, 0], scratch.spans[row, 1] = entries.part_starts[part], entries.part_starts[part + 1]
        _find_sides(network, scratch, entries.items, rows, scratch.ads)
        for row in range(rows):
            _copy_side(scratch.ads[row], sides[first + row])


@kernel
def find_ad_margins(
    network: NetworkAddress,
    scratch: ScratchAddress,
    entries: Entries,
    counts: Ints,
    sides: DoubleMatrix,
    ads: Ints,
    margins: WritableDoubles,
) -> None:
    end, ad_bytes = 0, 8 * sides.shape[1]
    for request in range(len(counts)):
        context, start, end = request % BLOCK_ROWS, end, end + max(counts[request], 0)
        if context == 0:
            _find_contexts(network, scratch, entries, request, min(BLOCK_ROWS, len(counts) - request), 2)
        for first in range(start, end if entries.requests[request].rows > 0 else start, BLOCK_ROWS):
            rows = min(BLOCK_ROWS, end - first)
            for row in range(rows):
                ad, coming = ads[first + row], ads[min(first + row + _ADS_AHEAD, end - 1)]
                for offset in range(0, ad_bytes, 64):
                    prefetch(sides, coming * ad_bytes + offset)
                if ad != ABSENT:
                    margins[first + row] = _begin_row(network, scratch, row, scratch.contexts[context], sides[ad])
            _add_net(network, scratch, rows, margins[first:])
