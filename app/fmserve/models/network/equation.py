"""The network, compiled. `reference.py` has its equation.

A row is a context c and an ad a, which share no field. Each part is pooled once, into its vectors e and its *sums*

    L = Σ l_f        s = Σ e_f        B = Σ_f<g e_f ∘ e_g

The row's products are then B_c + B_a + s_c ∘ s_a, and its pairs are their total. A first layer on the vectors is
(W e_c + b) + W e_a, so the context's part is computed once a request, and a known ad's once a catalog. The sums and the
last layer are in float64, and the rest in float32.
"""

from typing import NamedTuple

import numpy as np

from fmserve.features.entries import Entries, EntryArray, end_of_parts
from fmserve.kernels.compiling import (
    DoubleMatrix,
    Doubles,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    WritableBytes,
    WritableDoubleMatrix,
    WritableDoubles,
    WritableFloats,
    WritableInts,
    inline,
    kernel,
)
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import prefetch
from fmserve.kernels.simd import positive_part, store, total, vector_makers
from fmserve.models.fm.equation import FmWeights, prefetch_weights
from fmserve.models.network.layers import (
    PADDING,
    TILE_ROWS,
    PackedLayers,
    WritableFloatMatrix,
    WritableIntMatrix,
    aligned_zeros,
    load,
    multiply,
    splat,
    unsigned,
)
from fmserve.models.network.reference import PADDING_ROW, POOLING, Pooling

BLOCK_ROWS = 120  # Whole tiles, which go through the layers together, and their values stay in the second cache.
_ENTRIES_AHEAD = 48
_ADS_AHEAD = 4
_MEAN, _NUMBER = Pooling.MEAN.value, Pooling.NUMBER.value
splat_double, load_double = vector_makers(np.float64, PADDING)


class PackedNetwork(NamedTuple):
    weights: FmWeights  # Its w0 includes the last layer's bias.
    pooling: IntMatrix
    padded_k: int  # Each field's vector takes this many of the first layer's inputs.
    has_pairs: bool
    takes_products: bool
    hidden: PackedLayers
    last_layer: Floats


class NetworkScratch(NamedTuple):
    """A matrix has a row for each row of a block, or for each context of a block of requests."""

    vectors: WritableFloatMatrix  # All zeros between uses, as are the next three.
    counts: WritableInts  # Of each field's entries.
    linear: WritableDoubles
    is_in_block: WritableBytes
    fields: WritableInts  # Those of one part.
    sums: WritableDoubles  # s, B, then L.
    context_sums: WritableDoubleMatrix
    context_layer: WritableFloatMatrix  # W e_c + b.
    contexts: WritableInts  # Each row's.
    values: WritableFloatMatrix  # A layer reads one of these two, and writes the other.
    next_values: WritableFloatMatrix
    runs: WritableInts  # These two are for `multiply`.
    live: WritableIntMatrix


def sums_width(network: PackedNetwork) -> int:
    return 2 * network.padded_k + 8  # Whole cache lines.


def new_scratch(network: PackedNetwork) -> NetworkScratch:
    fields, widths = len(network.pooling), network.hidden.widths
    widest = max(widths[1:].max(), network.padded_k)
    return NetworkScratch(
        vectors=aligned_zeros(BLOCK_ROWS, fields * network.padded_k),
        counts=np.zeros(fields, np.int32),
        linear=np.zeros(fields),
        is_in_block=np.zeros(fields, np.uint8),
        fields=np.zeros(fields + 1, np.int32),
        sums=np.zeros(sums_width(network)),
        context_sums=np.zeros((BLOCK_ROWS, sums_width(network))),
        context_layer=aligned_zeros(BLOCK_ROWS, widths[1]),
        contexts=np.zeros(BLOCK_ROWS, np.int32),
        values=aligned_zeros(BLOCK_ROWS, widest),
        next_values=aligned_zeros(BLOCK_ROWS, widest),
        runs=np.zeros(max(widest, fields * network.padded_k) // PADDING, np.int32),
        live=np.zeros((BLOCK_ROWS // TILE_ROWS, widths.max() + 1), np.int32),
    )


@inline
def _add_entries(network: PackedNetwork, scratch: NetworkScratch, entries: EntryArray, vectors: WritableFloats) -> int:
    """Add each entry to its field's count, weight and vector. Lists the fields, and returns how many there are."""
    w, V, k, given = network.weights.w, network.weights.V, network.weights.V.shape[1], 0
    for i in range(len(entries)):
        field, row, x = unsigned(entries[i].field), entries[i].row, entries[i].x
        if row < 0 or row == network.pooling[field, PADDING_ROW]:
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
    return given


@inline
def _pool(
    network: PackedNetwork, scratch: NetworkScratch, entries: EntryArray, vectors: WritableFloats, sums: WritableDoubles
) -> None:
    """Write one part's vectors and sums."""
    fields, padded_k = scratch.fields[: _add_entries(network, scratch, entries, vectors)], network.padded_k
    L = 0.0
    for index in range(len(fields)):
        field, share = unsigned(fields[index]), 1.0
        if network.pooling[field, POOLING] == _MEAN:
            share = 1 / scratch.counts[field]
            for at in range(field * padded_k, (field + 1) * padded_k, PADDING):
                store(vectors, at, None, load(vectors, at, None) * splat(share))
        L += share * scratch.linear[field]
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


@kernel
def _multiply_vectors(
    network: PackedNetwork, scratch: NetworkScratch, rows: int, products: WritableFloatMatrix
) -> None:
    """Write W e, if the first layer takes the vectors, and clear them. Fields that no row gave are never touched."""
    count = 0
    for field in range(len(scratch.is_in_block)):
        if scratch.is_in_block[field]:
            scratch.is_in_block[field] = False
            for start in range(field * network.padded_k, (field + 1) * network.padded_k, PADDING):
                scratch.runs[count] = start
                count += 1
    if not network.takes_products:
        multiply(network.hidden, 0, scratch.vectors, rows, scratch.runs[:count], products, scratch.live)
    for row in range(rows):
        for run in range(count):
            store(scratch.vectors[row], scratch.runs[run], None, splat(0.0))


@kernel
def _prepare_contexts(
    network: PackedNetwork, scratch: NetworkScratch, entries: Entries, first: int, count: int, parts: int
) -> None:
    """Of `count` requests, each of which has this many parts in its context. They share one product."""
    for context in range(count):
        if entries.requests[first + context].rows > 0:
            part = entries.requests[first + context].first_part
            items = entries.items[entries.part_starts[part] : entries.part_starts[part + parts]]
            prefetch_weights(network.weights, items, 0, len(items))
            _pool(network, scratch, items, scratch.vectors[context], scratch.context_sums[context])
    _multiply_vectors(network, scratch, count, scratch.context_layer)
    for context in range(0 if network.takes_products else count):
        values = scratch.context_layer[context]
        for at in range(0, len(values), PADDING):
            store(values, at, None, load(values, at, None) + load(network.hidden.biases, at, None))


@inline
def _join_sums(network: PackedNetwork, context: Doubles, ad: Doubles, values: WritableFloats) -> float:
    """φ without the net. Leaves the row's products in `values`, if the net takes them."""
    padded_k, pairs = network.padded_k, splat_double(0.0)
    for factor in range(0, padded_k, PADDING):
        own = load_double(context, padded_k + factor, None) + load_double(ad, padded_k + factor, None)
        products = own + load_double(context, factor, None) * load_double(ad, factor, None)
        pairs = pairs + products
        if network.takes_products:
            store(values, factor, None, products)
    linear = network.weights.w0 + context[2 * padded_k] + ad[2 * padded_k]
    return float(linear + total(pairs) if network.has_pairs else linear)


@inline
def _activate(one: Floats, other: Floats, width: int, values: WritableFloats) -> None:
    for at in range(0, width, PADDING):
        store(values, at, None, positive_part(load(one, at, None) + load(other, at, None)))


@kernel
def _add_net(network: PackedNetwork, scratch: NetworkScratch, rows: int, margins: WritableDoubles) -> None:
    """`scratch.values` has the products, or else what the first layer gave."""
    hidden, values, next_values = network.hidden, scratch.values, scratch.next_values
    for layer in range(0 if network.takes_products else 1, len(hidden.biases)):
        runs = scratch.runs[: hidden.widths[layer] // PADDING]
        for run in range(len(runs)):
            runs[run] = run * PADDING
        multiply(hidden, layer, values, rows, runs, next_values, scratch.live)
        values, next_values = next_values, values
        for row in range(rows):
            _activate(values[row], hidden.biases[layer], hidden.widths[layer + 1], values[row])
    for row in range(rows):
        output = splat_double(0.0)
        for at in range(0, len(network.last_layer), PADDING):
            output = output + load_double(values[row], at, None) * load_double(network.last_layer, at, None)
        margins[row] += total(output)


@inline
def _finish_candidates(network: PackedNetwork, scratch: NetworkScratch, rows: int, margins: WritableDoubles) -> None:
    _multiply_vectors(network, scratch, rows, scratch.values)
    for row in range(0 if network.takes_products else rows):
        context = scratch.context_layer[scratch.contexts[row]]
        _activate(scratch.values[row], context, len(context), scratch.values[row])
    _add_net(network, scratch, rows, margins)


@kernel
def find_margins(
    network: PackedNetwork, scratch: NetworkScratch, entries: Entries, requests: int, margins: WritableDoubles
) -> int:
    """Write every request's margins, one after another, and return how many there are."""
    starts, items, done = entries.part_starts, entries.items, 0
    for first in range(0, requests, BLOCK_ROWS):
        count = min(BLOCK_ROWS, requests - first)
        _prepare_contexts(network, scratch, entries, first, count, 1)
        rows = 0
        for context in range(count):
            first_part, end = entries.requests[first + context].first_part, end_of_parts(entries, first + context)
            fetched = starts[min(first_part + 1, end)]
            for part in range(first_part + 1, end):
                ahead = min(starts[part + 1] + _ENTRIES_AHEAD, starts[end])
                prefetch_weights(network.weights, items, fetched, ahead)
                fetched = ahead
                _pool(network, scratch, items[starts[part] : starts[part + 1]], scratch.vectors[rows], scratch.sums)
                margins[done + rows] = _join_sums(
                    network, scratch.context_sums[context], scratch.sums, scratch.values[rows]
                )
                scratch.contexts[rows] = context
                rows += 1
                if rows == BLOCK_ROWS:
                    _finish_candidates(network, scratch, rows, margins[done:])
                    done, rows = done + rows, 0
        _finish_candidates(network, scratch, rows, margins[done:])
        done += rows
    return done


@kernel
def sum_ads(
    network: PackedNetwork,
    scratch: NetworkScratch,
    entries: Entries,
    sums: WritableDoubleMatrix,
    first_layer: WritableFloatMatrix,
) -> None:
    """Write each ad's sums, and its W e_a."""
    for first in range(0, len(sums), BLOCK_ROWS):
        rows = min(BLOCK_ROWS, len(sums) - first)
        for row in range(rows):
            items = entries.items[entries.part_starts[first + row + 1] : entries.part_starts[first + row + 2]]
            _pool(network, scratch, items, scratch.vectors[row], sums[first + row])
        _multiply_vectors(network, scratch, rows, scratch.values)
        for row in range(rows):
            for at in range(0, first_layer.shape[1], PADDING):
                store(first_layer[first + row], at, None, load(scratch.values[row], at, None))


@kernel
def find_ad_margins(
    network: PackedNetwork,
    scratch: NetworkScratch,
    entries: Entries,
    counts: Ints,
    ad_sums: DoubleMatrix,
    sides_as_floats: FloatMatrix,
    ads: Ints,
    margins: WritableDoubles,
) -> None:
    """A known ad's row of `ad_sums` has its sums, and then the bytes of its W e_a."""
    end, ad_bytes = 0, 8 * ad_sums.shape[1]
    for request in range(len(counts)):
        context, start, end = request % BLOCK_ROWS, end, end + max(counts[request], 0)
        if context == 0:
            _prepare_contexts(network, scratch, entries, request, min(BLOCK_ROWS, len(counts) - request), 2)
        sums, first_layer = scratch.context_sums[context], scratch.context_layer[context]
        for first in range(start, end if entries.requests[request].rows > 0 else start, BLOCK_ROWS):
            rows = min(BLOCK_ROWS, end - first)
            for row in range(rows):
                ad, coming = ads[first + row], ads[min(first + row + _ADS_AHEAD, end - 1)]
                for offset in range(0, ad_bytes, 64):
                    prefetch(ad_sums, coming * ad_bytes + offset)
                if ad == ABSENT:
                    continue
                margins[first + row] = _join_sums(network, sums, ad_sums[ad], scratch.values[row])
                if not network.takes_products:
                    _activate(sides_as_floats[ad, 2 * len(sums) :], first_layer, len(first_layer), scratch.values[row])
            _add_net(network, scratch, rows, margins[first:])
