import json

import numpy as np
import pytest

from loadtest.bench.peers.scorer import Scorer
from loadtest.bench.workloads import Market, Shape


@pytest.fixture(scope="module")
def market():
    return Market(Shape(features=5000))


def test_the_model_and_the_peers_scorer_give_the_reference_answers(market, tmp_path, monkeypatch):
    market.save_for_peers(tmp_path / "weights.npz")
    monkeypatch.setenv("PEER_WEIGHTS", str(tmp_path / "weights.npz"))
    model, peer = market.model(), Scorer()
    for workload in (market.singles(10), market.auctions(10)):
        requests = list(map(json.loads, workload.bodies))
        assert np.std(workload.answers) > 0.01
        alone = [peer.score(request["features"], request.get("candidates")) for request in requests]
        np.testing.assert_allclose([model.predict(**request) for request in requests], workload.answers, atol=1e-7)
        np.testing.assert_allclose([alone, peer.score_batch(requests)], [workload.answers] * 2, atol=1e-6)


def test_the_workloads_have_their_stated_sizes_and_distinct_bodies(market):
    singles, auctions = market.singles(100).bodies, market.auctions(100).bodies
    assert len(set(singles)) == len(set(auctions)) == 100
    assert (round(len(singles[0]), -2), round(len(auctions[0]), -3)) == (700, 16_000)
