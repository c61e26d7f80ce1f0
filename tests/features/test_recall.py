"""A candidate that was seen lately must get just what it would get if it were new."""

import json
import random
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fmserve import Model
from fmserve.models.scorer import Scorer
from tests.families import hashed_p_click, hashed_rows, random_ffm, random_hashed, random_network
from tests.models.test_scorer import CAPACITY, comparable
from tests.outcomes import outcomes, rows_of

WITH_MISSING_ROWS = [f"f{field}={value}" for field in range(70) for value in ("v1", "v2", "", "(rare)")]


@cache
def models():
    weights = np.random.default_rng(0).normal(0, 0.1, (len(WITH_MISSING_ROWS), 4))
    fms = [Model.build(0, weights[:rows, 0], weights[:rows, 1:], WITH_MISSING_ROWS[:rows]) for rows in (20, 280)]
    return [*fms, random_network(), random_network(net_input="products"), random_ffm()]


def scorer_of(model, recent_ad_bytes):
    tally, capacity = model.new_tally(), CAPACITY._replace(recent_ad_bytes=recent_ad_bytes)
    return Scorer(model.family, model.link_function, model.vocabulary, capacity, tally), tally


def recalled(scorer):
    """How many parts of the last batch were."""
    space = scorer._encoder.workspace
    return int(space.parts[: space.cursor[0]["parts"]]["is_summed"].sum())


def request(features, candidates):
    return json.dumps(features).encode(), json.dumps(candidates).encode()


def score(scorer, *requests):
    return [*map(comparable, outcomes(scorer.score(rows_of(*requests), 1000)))]


def random_row(chance, names):
    values = ["v1", "v2", "v3", "é/new", None, ["v1", "v2"], {"inner": 1}]
    row = {name: chance.choice(values) for name in chance.sample(names, chance.randrange(len(names) + 1))}
    return row if chance.random() < 0.9 else [[f"{name}=v1", 0.5] for name in row]


@settings(max_examples=40)
@given(st.integers(0, 4), st.sampled_from([1 << 13, 1 << 20]), st.randoms(use_true_random=True))
def test_scores_faults_ignored_names_and_tallies_are_the_same(index, memory, chance):
    """The smaller memory fills up many times. A context may give an ad's field, and so have a fault."""
    (scorer, tally), (forgetful, expected_tally) = (scorer_of(models()[index], size) for size in (memory, 0))
    ads, total = [random_row(chance, ["f2", "f3", "f4", "other", "more"]) for _ in range(20)], 0
    for _ in range(12):
        contexts = [random_row(chance, ["f0", "f1", *["f2"] * (chance.random() < 0.1)]) for _ in range(4)]
        batch = [request(context, chance.choices(ads, k=chance.randrange(12))) for context in contexts]
        assert score(scorer, *batch) == score(forgetful, *batch)
        total += recalled(scorer)
    assert (tally.values.tolist(), tally.scores.tolist()) == (
        expected_tally.values.tolist(),
        expected_tally.scores.tolist(),
    )
    assert total > 0 or memory < 1 << 20


@pytest.mark.parametrize("index", range(5))
def test_a_candidate_s_score_does_not_depend_on_which_fields_its_neighbours_lack(index):
    model, chance = models()[index], random.Random(0)
    rows = [{f"f{field}": "v1" for field in range(1, 9) if chance.random() < 0.5} for _ in range(300)]
    assert model.predict({"f0": "v2"}, rows).tolist() == [model.predict({"f0": "v2"}, [row])[0] for row in rows]


@pytest.mark.parametrize("ad", [{"f1": "v1", "f2": "v1"}, [["f1=v1", 1], ["f2=v1", 1]]], ids=["fields", "pairs"])
def test_a_fault_in_a_recalled_candidate_has_the_same_message(ad):
    scorer, _ = scorer_of(models()[0], 1 << 20)
    expected = score(scorer, clashing := request({"f2": "v2"}, [ad]))
    for _ in range(3):
        score(scorer, request({}, [ad]))
    assert recalled(scorer) == 1
    assert score(scorer, clashing) == expected


@pytest.mark.parametrize("index", range(4))
def test_recalled_candidates_of_more_shapes_than_there_are_fill_slots_keep_their_scores(index):
    (scorer, tally), (forgetful, expected_tally) = (scorer_of(models()[index], size) for size in (1 << 22, 0))
    chance, values = random.Random(0), ["v1", "v2", "new"]
    ads = [{f"f{field}": chance.choice(values) for field in range(1, 9) if chance.random() < 0.5} for _ in range(150)]
    for _ in range(5):
        auction = request({"f0": "v1"}, chance.choices(ads, k=250))
        assert score(scorer, auction) == score(forgetful, auction)
    assert recalled(scorer) > 200
    assert tally.values.tolist() == expected_tally.values.tolist()


def test_a_hashed_model_still_finds_the_collisions_of_recalled_candidates():
    model, rows = random_hashed(7), hashed_rows(30)
    (scorer, _), context = scorer_of(model, 1 << 20), dict([rows[0].popitem()])
    ads = [{key: value for key, value in row.items() if key not in context} for row in rows]
    for _ in range(3):
        ((p, _),) = score(scorer, request(context, ads))
    assert recalled(scorer) == len(ads)
    assert p == pytest.approx(hashed_p_click(model, [context | ad for ad in ads]), abs=1e-9)


def test_it_stands_aside_while_nothing_recurs_and_then_comes_back():
    scorer, _ = scorer_of(models()[0], 1 << 24)
    state = scorer._encoder.workspace.recent_ads.state[0]
    for first in range(0, 2000, 100):
        score(scorer, request({}, [{"f1": ad} for ad in range(first, first + 100)]))
    assert (state["ads"], state["tried"]) == (0, 0)
    for _ in range(110):
        score(scorer, request({}, [{"f1": ad} for ad in range(100)]))
    assert recalled(scorer) >= 95
