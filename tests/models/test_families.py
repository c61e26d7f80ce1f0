"""The kernels of the network and of the field-aware model, against their references."""

from functools import cache
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fmserve.features.entries import ENTRY, PART, REQUEST, new_entries
from fmserve.models.ffm import reference as ffm_reference
from fmserve.models.network import reference as network_reference
from tests.families import random_ffm, random_network

NETWORKS = st.builds(
    cache(random_network),
    fields=st.sampled_from([2, 5]),
    k=st.sampled_from([1, 5, 16, 19]),
    hidden=st.sampled_from([(), (1,), (17, 3), (64,), (81, 130, 7)]),
    pairs=st.booleans(),
    net_input=st.sampled_from(["vectors", "products"]),
    kept=st.sampled_from([0, 0, 2, -2]),
) | st.builds(
    cache(random_network),
    k=st.sampled_from([1, 5, 16, 19]),
    hidden=st.sampled_from([(), (17, 3)]),
    cross=st.tuples(
        st.sampled_from(["vector", "matrix"]), st.integers(1, 4), st.sampled_from([(), (), (5,), (130, 7)])
    ),
)
FFMS = st.builds(
    cache(random_ffm), fields=st.sampled_from([2, 5, 8]), k=st.sampled_from([1, 3, 4, 6]), normalize=st.booleans()
)
# Each request's count of candidates. A request with a fault has none. Tiles have 4 or 5 rows, and blocks 120.
BATCHES = st.lists(st.integers(0, 8), min_size=1, max_size=8) | st.sampled_from([[121], [119, 0, 3], [1] * 125])
SEEDS = st.integers(0, 1 << 16)


def random_part(random, model, fields):
    """Some of these fields, in any order, with lists, unseen values and odd xs."""
    fields = random.permutation(np.repeat(fields, random.choice([0, 1, 1, 1, 3, 12], len(fields))))
    part = np.zeros(len(fields), ENTRY)
    part["field"], part["x"] = fields, random.choice([1, 1, 1, 0.5, -1.5, 0], len(fields))
    rows = np.minimum(8 * fields + random.integers(8, size=len(fields)), model.row_count - 1)
    part["row"] = np.where(random.random(len(fields)) < 0.1, -1, rows)
    return part


def random_requests(model, counts, seed):
    """For each count, a context and that many candidates, with the fields dealt between them afresh."""
    random, requests = np.random.default_rng(seed), []
    for count in counts:
        is_shared = random.random(len(model.vocabulary.fields)) < 0.5
        sides = [np.flatnonzero(is_shared)] + [np.flatnonzero(~is_shared)] * count
        requests.append([random_part(random, model, fields) for fields in sides] if count else [])
    return requests


def entries_of(requests):
    parts = [part for request in requests for part in request]
    table = np.zeros(len(requests), REQUEST)
    table["first_part"] = [0, *accumulate(map(len, requests))][:-1]
    table["rows"] = [len(request[1:]) for request in requests]
    starts = np.array([0, *accumulate(map(len, parts))], np.int32)
    return new_entries(joined(parts), starts, table, np.zeros(len(parts), PART), np.empty(0))


def joined(parts):
    return np.concatenate([np.zeros(0, ENTRY), *parts], dtype=ENTRY)


def margins(find_margins, requests):
    found = np.empty(sum(map(len, requests)))
    return found[: find_margins(entries_of(requests), len(requests), found)].tolist()


def whole_rows(requests):
    return [joined([request[0], candidate]) for request in requests for candidate in request[1:]]


@settings(max_examples=150)
@given(NETWORKS, BATCHES, SEEDS)
def test_a_network_s_kernel_equals_its_reference(model, counts, seed):
    requests = random_requests(model, counts, seed)
    expected = [network_reference.margin(model.family.network, row) for row in whole_rows(requests)]
    assert margins(model.family.new_margins(), requests) == pytest.approx(expected, rel=1e-5, abs=1e-5)


@settings(max_examples=40)
@given(FFMS, st.lists(st.integers(0, 3), min_size=1, max_size=4), SEEDS)
def test_a_field_aware_kernel_equals_its_reference(model, counts, seed):
    requests = random_requests(model, counts, seed)
    expected = [ffm_reference.margin(model.family.weights, row) for row in whole_rows(requests)]
    assert margins(model.family.new_margins(), requests) == pytest.approx(expected, abs=1e-11)


@settings(max_examples=60)
@given(NETWORKS | FFMS, BATCHES, SEEDS)
def test_a_row_s_margin_is_the_same_bits_in_any_batch(model, counts, seed):
    requests, find_margins = random_requests(model, counts, seed), model.family.new_margins()
    alone = [margins(find_margins, [[request[0], candidate]])[0] for request in requests for candidate in request[1:]]
    assert margins(find_margins, requests) == alone


@settings(max_examples=40)
@given(NETWORKS, st.sampled_from([1, 7, 125]), BATCHES, SEEDS)
def test_a_known_ad_scores_as_it_does_written_out(model, count, lists, seed):
    ((context, *ads),) = random_requests(model, [count], seed)
    sides = model.family.sum_ads(entries_of([[context[:0], *ads]]), count)
    chosen, found = np.random.default_rng(seed).integers(-1, count, sum(lists), np.int32), np.empty(sum(lists))
    contexts = [context[index % 3 :] for index in range(len(lists))]
    batch = entries_of([[], *([shared, shared[:0]] for shared in contexts)])
    model.family.new_ad_margins()(batch, np.array([-1, *lists], np.int32), sides, chosen, found)
    listed = np.split(chosen, np.cumsum(lists)[:-1])
    written_out = [[shared, *(ads[ad] for ad in own if ad >= 0)] for shared, own in zip(contexts, listed, strict=True)]
    assert found[chosen >= 0].tolist() == margins(model.family.new_margins(), written_out)
