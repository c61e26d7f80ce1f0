import json
from dataclasses import replace

import numpy as np
import pytest

from loadtest.bench.forms import FORMS, HABITS, NESTED, PLAIN, TYPICAL, UNIQUE
from loadtest.bench.peers.scorer import Scorer
from loadtest.bench.workloads import Market

ALL_FORMS = FORMS | HABITS


def small_market(form):
    return Market(replace(form.shape, features=5000))


def candidates_of(workload):
    return [ad for body in workload.bodies for ad in json.loads(body)["candidates"]]


@pytest.mark.parametrize("form", ALL_FORMS.values(), ids=ALL_FORMS)
def test_the_model_and_the_peers_scorer_give_the_reference_answers(form, tmp_path, monkeypatch):
    market, form = small_market(form), replace(form, ads=form.ads and 200)
    market.save_for_peers(tmp_path / "weights.npz")
    monkeypatch.setenv("PEER_WEIGHTS", str(tmp_path / "weights.npz"))
    model, peer = market.model(), Scorer()
    for workload in (form.singles(market, 5), form.auctions(market, 5)):
        requests = list(map(json.loads, workload.bodies))
        rows = [(request["features"], request.get("candidates")) for request in requests]
        assert np.std(workload.answers) > 0.005
        np.testing.assert_allclose([model.predict(*row) for row in rows], workload.answers, atol=1e-7)
        alone = [peer.score(*row) for row in rows]
        np.testing.assert_allclose([alone, peer.score_batch(requests)], [workload.answers] * 2, atol=1e-6)


@pytest.mark.parametrize("habit", HABITS.values(), ids=HABITS)
def test_each_habit_changes_what_is_sent(habit):
    plain, market = small_market(PLAIN), small_market(habit)
    assert habit.singles(market, 5).requests() != PLAIN.singles(plain, 5).requests()
    assert habit.auctions(market, 2).requests() != PLAIN.auctions(plain, 2).requests()


def test_the_typical_form_varies_its_headers_leaves_keys_out_and_repeats_its_ads():
    market = small_market(TYPICAL)
    auctions = TYPICAL.auctions(market, 20)
    ads = candidates_of(auctions)
    assert len({headers["traceparent"] for headers in auctions.headers}) == 20
    assert np.mean(["dealid" not in ad for ad in ads]) == pytest.approx(0.3, abs=0.04)
    assert len(set(map(str, ads))) < len(ads) == len(set(map(str, candidates_of(UNIQUE.auctions(market, 20)))))


def test_the_nested_form_has_escapes_and_sixty_fields_that_the_model_lacks():
    (body,) = NESTED.singles(small_market(NESTED), 1).bodies
    assert b"\\/" in body and b"\\u" in body
    assert len({field.name for field in NESTED.unused_in_context} - {field.name for field in NESTED.shape.fields}) == 60
