import numpy as np
import pytest

from fmserve.features.texts import Texts
from fmserve.training.columns import Categorical, Numeric
from fmserve.training.holdout import is_passing_time, split_rows

ROWS = np.arange(1000)
CLICKS = ROWS % 5 == 0


def column(name, cells):
    values, codes = np.unique(np.asarray(cells).astype(str), return_inverse=True)
    return Categorical(name, Texts.of(values.tolist()), codes.astype(np.int32))


HOURS = column("hour", 14102100 + ROWS // 50)
USERS = column("user", ROWS // 20)


@pytest.mark.parametrize(
    "columns",
    [
        [column("ad", ROWS % 7), column("id", ROWS), column("constant", 0 * ROWS)],
        [HOURS, USERS],
        [column("C1", 14102100 + ROWS // 50)],
        [column("dayOfWeek", ROWS // 200)],
        [Numeric("timestamp", 1.0 * ROWS)],
    ],
)
def test_a_log_in_time_order_holds_out_its_last_rows(columns):
    split = split_rows(CLICKS, columns)
    assert (split.fitted.tolist(), split.held.tolist()) == (list(range(850)), list(range(850, 1000)))


@pytest.mark.parametrize(
    ("clicks", "columns", "reason"),
    [
        (np.sort(CLICKS), [], "click rate"),
        (ROWS < 2, [HOURS], "click rate"),
        (CLICKS, [USERS], "sorted by 'user'"),
        (CLICKS, [column("candidate", ROWS // 500)], "sorted by 'candidate'"),
        (CLICKS, [Numeric("price", -1.0 * ROWS)], "sorted by 'price'"),
    ],
)
def test_a_log_in_another_order_holds_out_random_rows_of_both_kinds(clicks, columns, reason):
    split = split_rows(clicks, columns)
    assert reason in split.description
    assert sorted([*split.fitted, *split.held]) == ROWS.tolist()
    assert all(set(clicks[part]) == {True, False} for part in (split.fitted, split.held))


def test_only_a_time_that_cannot_come_again_is_passing():
    assert is_passing_time(HOURS)
    assert is_passing_time(column("seen", np.datetime64("2024-05-01") + ROWS // 100))
    assert not is_passing_time(column("hour", ROWS // 50))
    assert not is_passing_time(column("signup_date", np.datetime64("2024-05-01") + ROWS % 30))
    assert not is_passing_time(column("user", 1400000000 + ROWS // 20))
