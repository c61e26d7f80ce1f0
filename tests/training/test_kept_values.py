"""Rare values get rows where they come back, and do not swell a model where they do not."""

import numpy as np
import pyarrow as pa

from tests.training.clicks import model_of

APPEALS = np.random.default_rng(0).normal(0, 1.5, 600)


def hour(seed, count):
    """Each of 600 users comes seldom. Nearly every address is new, and one stands for a proxy."""
    random = np.random.default_rng(seed)
    user = random.integers(600, size=count)
    address = np.where(random.random(count) < 0.1, 0, 10_000 * seed + np.arange(count))
    return pa.table(
        {"click": random.random(count) < 1 / (1 + np.exp(-APPEALS[user])), "user": user, "address": address}
    )


def test_users_who_come_slowly_are_learnt_and_addresses_that_never_come_back_are_not_kept():
    model = model_of(hour(1, 800), 0)
    for seed in range(2, 32):
        model = model_of(hour(seed, 200), init=model)
    users, addresses = (len(np.unique(rows)) for _, rows in model.vocabulary.values_by_field())
    assert users > 590
    assert addresses < 110
    assert np.corrcoef(model.predict(candidates={"user": list(range(600))}), APPEALS)[0, 1] > 0.8


def test_a_value_that_came_once_starts_from_what_new_values_do():
    """One-off visitors click far more than regulars do."""
    random = np.random.default_rng(0)
    user = random.permutation(np.append(np.arange(2000) % 10, np.arange(100, 190)))
    clicks = random.random(len(user)) < np.where(user < 100, 0.1, 0.7)
    model = model_of(pa.table({"click": clicks, "user": user}), 0)
    clicked, passed = (int(user[(user >= 100) & (clicks == kind)][0]) for kind in (True, False))
    scores = model.predict(candidates={"user": [clicked, "new", passed, 3]})
    assert scores[0] > scores[1] > scores[2] > 3 * scores[3]


def test_a_stray_value_does_not_cost_a_field_its_spellings():
    flags = ["true", "false"] * 200 + ["maybe"]
    model = model_of(pa.table({"click": np.arange(401) % 6 == 0, "flag": flags}), 0)
    assert model.predict({"flag": 1}) == model.predict({"flag": True}) != model.predict({"flag": "maybe"})
