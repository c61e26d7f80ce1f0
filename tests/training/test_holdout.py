import numpy as np
import pytest

from fmserve.click_logs.columns import Categorical, Numeric
from fmserve.click_logs.outcomes import Outcomes
from fmserve.features.text.texts import Texts
from fmserve.training.checks.times import is_time_of_logging
from fmserve.training.dataset.holdout import split_rows

ROWS = np.arange(1000)
CLICKS = ROWS % 5 == 0


def column(name, cells):
    values, codes = np.unique(np.asarray(cells).astype(str), return_inverse=True)
    return Categorical(name, Texts.of(values.tolist()), codes.astype(np.int32))


HOURS = column("hour", 14102100 + ROWS // 50)
USERS = column("user", ROWS // 20)
# Each user rated for a few minutes, some time between 1996 and 2018, and often several things in one second.
RATED_AT = column("timestamp", np.random.default_rng(0).integers(83e7, 153e7, 50)[ROWS // 20] + ROWS % 20 // 4)


@pytest.mark.parametrize(
    "columns",
    [
        [column("ad", ROWS % 7), column("id", ROWS), column("constant", 0 * ROWS)],
        [USERS, HOURS],
        [USERS, column("C1", np.datetime64("2024-05-01T00:00") + ROWS + 9 * (ROWS % 3))],
        [column("day", [f"{1 + row // 100}.5.2024" for row in ROWS])],
        [Numeric("at", 1.7e9 + ROWS)],
    ],
)
def test_a_log_in_time_order_holds_out_its_last_rows(columns):
    split = split_rows(Outcomes.of(CLICKS), columns)
    assert (split.fitted.rows.tolist(), split.held.rows.tolist()) == (list(range(700)), list(range(700, 1000)))


def test_a_log_with_its_newest_rows_first_holds_those_out():
    assert split_rows(Outcomes.of(CLICKS), [column("at", 1700000000 - ROWS)]).held.rows.tolist() == list(range(300))


@pytest.mark.parametrize(
    ("clicks", "columns", "reason"),
    [
        (np.sort(CLICKS), [], "click rate"),
        (ROWS < 2, [HOURS], "click rate"),
        (CLICKS, [USERS], "sorted by 'user'"),
        (CLICKS, [USERS, RATED_AT], "sorted by 'user'"),
        (CLICKS, [column("candidate", ROWS // 500)], "sorted by 'candidate'"),
        (CLICKS, [Numeric("price", -1.0 * ROWS)], "sorted by 'price'"),
    ],
)
def test_a_log_in_another_order_holds_out_random_rows_of_both_kinds(clicks, columns, reason):
    split = split_rows(Outcomes.of(clicks), columns)
    assert reason in split.description
    assert sorted([*split.fitted.rows, *split.held.rows]) == ROWS.tolist()
    assert all(set(clicks[part.rows]) == {True, False} for part in (split.fitted, split.held))


def test_counted_rows_hold_out_a_share_of_each_rows_impressions():
    split = split_rows(Outcomes(np.full(10, 100.0), np.full(10, 900.0), np.ones(10)))
    assert split.held.outcomes.impressions == pytest.approx(300, abs=50)
    assert (split.held.outcomes.clicks + split.fitted.outcomes.clicks == 100).all()


def test_rows_that_the_previous_model_has_learnt_are_not_held_out():
    for columns in ([HOURS], [USERS]):
        assert split_rows(Outcomes.of(CLICKS), columns, ROWS < 900).held.rows.min() >= 900
    assert not split_rows(Outcomes.of(CLICKS), [HOURS], ROWS < 1000).is_fair


@pytest.mark.parametrize(
    "times",
    [
        HOURS,
        RATED_AT,
        column("seen", np.datetime64("2024-05-01") + ROWS // 100),
        column("x", 830000000 + 86400 * (ROWS // 20)),
        column("x", 1714521600000 + 1000 * ((ROWS + ROWS % 7) // 20)),
        column("x", 20240501 + (ROWS > 900)),
        column("x", 2024050113 + 0 * ROWS),
    ],
)
def test_a_time_that_does_not_come_again_is_the_time_of_logging_under_any_name(times):
    assert is_time_of_logging(times)


@pytest.mark.parametrize(
    "feature",
    [
        column("hour", ROWS // 50),
        column("signup_date", np.datetime64("2024-05-01") + ROWS % 30),
        column("user", 1400000000 + ROWS % 300),
        column("user_id", 1400000000 + ROWS // 20),
    ],
)
def test_other_columns_are_features(feature):
    assert not is_time_of_logging(feature)
