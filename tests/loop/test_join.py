import random
import time
from contextlib import nullcontext

import pyarrow.parquet
import pytest

import fmserve
from fmserve.errors import InputError
from fmserve.files import unwatched
from fmserve.loop.join import steps
from fmserve.loop.join.steps import JoinOptions, join
from fmserve.loop.trial_statistics import VersionFigures
from fmserve.prediction_files import zstd
from fmserve.tables import open_table
from tests.prediction_logs import prediction, write_log

TWO = {"p_click": [0.1, 0.2], "features": {"city": "Oslo"}, "candidates": [{"ad": "a"}, {"ad": "b"}]}


@pytest.fixture
def run(tmp_path):
    def run(lines, *outcomes, name="default", wait=0, **options):
        if lines:
            write_log(tmp_path / "log", lines)
        tables = []
        for number, text in enumerate(outcomes):
            (path := tmp_path / f"outcomes-{number}.csv").write_text(text)
            tables.append(open_table(path))
        output, options = tmp_path / "joined.parquet", JoinOptions(name, wait, **options)
        report = join(tmp_path / "log", tables, output, options, lambda title: nullcontext(unwatched))
        return report, pyarrow.parquet.read_table(output).to_pylist() if report.versions else []

    return run


def test_a_click_in_another_file_makes_one_clicked_row_and_all_else_is_counted(run):
    lines = [
        prediction("1", **TWO),
        prediction("retried", version="v0", **TWO),
        prediction("retried", **TWO),
        prediction("lost", **TWO),
        prediction("pairs", features=[["city=Oslo", 1]]),
        prediction("young", time=time.time(), features={"city": "Rome"}),
    ]
    shown = "id,candidate,click\n1,1,0\n1,0,0\n1,2,0\nretried,0,0\nnever,0,0\npairs,,0\nyoung,,1\n"
    report, rows = run(lines, shown, "ID;Candidate;Click\n1.0;1;1\n", wait=3600)
    assert [(row["_id"], row["city"], row["ad"], row["_p_click"], row["click"]) for row in rows] == [
        ("1", "Oslo", "a", 0.1, 0),
        ("1", "Oslo", "b", 0.2, 1),
        ("retried", "Oslo", "a", 0.1, 0),
    ]
    assert {row["_version"] for row in rows} == {"v1"}
    assert +report.counts == {
        "repeated requests": 1,
        "repeated outcomes": 1,
        "requests without an outcome": 1,
        "outcomes without a request": 1,
        "outcomes without a candidate": 1,
        "impressions sent as pairs": 1,
        "young impressions": 1,
    }


@pytest.mark.parametrize(
    ("lines", "outcome", "cause"),
    [
        ([prediction("x", **TWO), prediction("x", features={"city": "Rome"})], "x,0,1", "same id.*'x'"),
        ([prediction("x", **TWO)], "x,,1", "'x' scored 2 ads, and its outcome does not say which"),
    ],
)
def test_what_is_ambiguous_is_refused_unless_it_is_to_be_skipped(run, tmp_path, lines, outcome, cause):
    lines, outcomes = [*lines, prediction("sound", **TWO)], f"id,candidate,click\n{outcome}\nsound,0,0\n"
    with pytest.raises(InputError, match=cause):
        run(lines, outcomes)
    assert not (tmp_path / "joined.parquet").exists()
    report, rows = run(lines, outcomes, skip_ambiguous=True)
    assert ([row["_id"] for row in rows], report.counts["ambiguous outcomes"]) == (["sound"], 1)


def test_an_ad_has_the_fields_of_its_catalog_whether_it_is_named_by_id_or_by_position(run):
    def ads(catalog, size):
        return {"type": "ads", "catalog": catalog, "ids": ["7"], "fields": [{"size": size, "geo": "US"}]}

    request = {"p_click": [None, 0.3], "ads": ["gone", 7.0], "features": {"geo": "NO", "_id": "mongo"}}
    lines = [ads("c1", "big"), prediction("a", catalog="c1", **request), ads("c2", "small")]
    lines.append(prediction("b", catalog="c2", **request))
    report, rows = run(lines, "id,ad,click\na, 7 ,0\nb ,7,0\nb,gone,1\n", "id,candidate,click\nb,1,1\n")
    assert [(row["_id"], row["size"], row["geo"], row["click"]) for row in rows] == [
        ("a", "big", "NO", 0),
        ("b", "small", "NO", 1),
    ]
    assert (report.reserved, report.given_twice, report.counts["repeated outcomes"]) == ({"_id"}, {"geo"}, 1)


def test_fields_come_and_go_and_files_are_merged_in_order_of_time(run, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "_ROWS_AT_ONCE", 1)
    write_log(tmp_path / "log", [prediction("a", time=1, features={"tag": "x"}), prediction("c", time=3, features={})])
    late = prediction("b", time=2, features={"tag": ["x", "y"], "geo": {"lat": 1.10}})
    for folder in ("copy", "other"):
        write_log(tmp_path / "log" / folder, [late], ".predictions-2.jsonl.zst.open")
    report, rows = run([], "id,click\nc,0\nb,1\na,0\n")
    assert [(row["_id"], row["tag"], row["geo.lat"]) for row in rows] == [
        ("a", ["x"], None),
        ("b", ["x", "y"], "1.1"),
        ("c", None, None),
    ]
    assert not +report.counts


@pytest.mark.parametrize(
    ("outcomes", "options", "cause"),
    [
        ("id,candidate,click\nx,disney,1\n", {}, "line 2: `candidate` is a position"),
        ("id,candidate,click\n,0,1\n", {}, "line 2: the outcome has no id"),
        ("request,click\nx,1\n", {}, "no column 'id'"),
        ("id,candidate,city\nx,0,1\n", {"label": "city"}, "label needs another name"),
        ("id,candidate,click\nx,0,1\n", {"name": "cvr"}, "Choose one of 'default'"),
    ],
)
def test_bad_outcomes_and_options_name_their_cause(run, outcomes, options, cause):
    with pytest.raises(InputError, match=cause):
        run([prediction("x", **TWO)], outcomes, **options)


@pytest.mark.parametrize(
    ("damage", "cause"), [(lambda data: data[:-3], "cut short"), (lambda data: data + b"junk!", "damaged")]
)
def test_a_damaged_file_is_named(run, tmp_path, damage, cause):
    path = write_log(tmp_path / "log", [prediction("x")])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"predictions-1.jsonl.zst is {cause}"):
        run([], "id,click\nx,1\n")


@pytest.mark.parametrize(("units", "is_beyond_chance"), [(2000, True), (40, False)])
def test_a_trial_is_judged_by_its_units_and_not_by_their_impressions(run, units, is_beyond_chance):
    """Half of the live side's users always click, and 60% of the challenger's."""
    lines, outcomes = [prediction("before", p_click=[0.5], version="live")], ["id,click", "before,1"]
    for version, clicking in (("live", 5), ("new", 6)):
        trial = {"trial": "salt", "is_challenger": version == "new"}
        for number in range(2000):
            unit = number % units
            lines.append(prediction(f"{version}{number}", version=version, trial=trial, unit=f"{version}{unit}"))
            outcomes.append(f"{version}{number},{int(unit % 10 < clicking)}")
    random.Random(0).shuffle(lines)
    report, _ = run(lines, "\n".join(outcomes))
    (trial,) = report.trials
    assert (trial.version, trial.live_impressions, trial.click_rate[:2]) == ("new", 2000, (0.5, 0.6))
    assert trial.click_rate.margin == pytest.approx(1.96 * ((0.25 + 0.24) / units) ** 0.5)
    assert (trial.click_rate.is_beyond_chance, trial.log_loss.is_beyond_chance) == (is_beyond_chance, False)
    assert sorted(report.versions)[1] == ("new", 2000, 1200, pytest.approx(0.693147), 1000)


def test_the_interval_of_no_clicks_is_not_empty():
    assert VersionFigures("v", 100, 0, 0, 0).click_rate_interval() == pytest.approx((0, 0.037), abs=1e-4)


@pytest.mark.parametrize("marker", ["\\N", "NULL", "NaN", "None"])
def test_a_null_marker_is_no_candidate_and_no_ad_unless_the_request_has_such_an_ad(run, marker):
    ads = {"type": "ads", "catalog": "c", "ids": ["a", marker], "fields": [{"size": "big"}, {"size": "small"}]}
    lines = [ads, prediction("x", [0.1, 0.2], catalog="c", ads=[marker, "a"])]
    lines += [prediction(name, [0.1, 0.2], catalog="c", ads=["gone", "a"]) for name in "yz"]
    _, rows = run(lines, f"id,candidate,ad,click\nx,{marker},{marker},0\ny,1,{marker},1\nz,{marker},a,0\n")
    assert [(row["_id"], row["size"], row["click"]) for row in rows] == [
        ("x", "small", 0),
        ("y", "big", 1),
        ("z", "big", 0),
    ]


def test_an_id_is_its_text(run):
    ids = ["null", "NaN", "007", "7", "\\N"]
    _, rows = run([prediction(id_) for id_ in ids], "id,click\n" + "".join(f"{id_},{id_ == '007'}\n" for id_ in ids))
    assert [(row["_id"], row["click"]) for row in rows] == [(id_, id_ == "007") for id_ in ids]


def test_positions_that_are_counted_from_1_are_refused(run, tmp_path):
    with pytest.raises(InputError, match=r"counted from 1.*'y' has the candidate 2 of its 2"):
        run([prediction(name, **TWO) for name in "xy"], "id,candidate,click\nx,1,1\ny,2,0\n")
    assert not (tmp_path / "joined.parquet").exists()


def test_an_integer_of_any_length_keeps_its_digits(run, tmp_path):
    path = write_log(tmp_path / "log", [prediction("x", features={"user": "DIGITS", "price": 1.10})])
    path.write_bytes(zstd.compress(zstd.decompress(path.read_bytes()).replace(b'"DIGITS"', b"9" * 5000)))
    (row,) = run([], "id,click\nx,1\n")[1]
    assert (row["user"], row["price"]) == ("9" * 5000, "1.1")


def test_a_number_in_a_list_is_learnt_and_scored_as_it_was_sent(run, tmp_path):
    draw = random.Random(0)
    sent = [{"imp": [{"bidfloor": draw.random() if number % 7 else None}]} for number in range(600)]
    clicks = "".join(f"{n},{(row['imp'][0]['bidfloor'] or 0) > draw.random()}\n" for n, row in enumerate(sent))
    run([prediction(str(n), features=row) for n, row in enumerate(sent)], f"id,click\n{clicks}")
    model = fmserve.train(tmp_path / "joined.parquet", numeric=["imp.bidfloor"])
    scores = model.score(tmp_path / "joined.parquet")
    assert list(scores) == pytest.approx(list(model.predict({}, sent)), abs=1e-9, rel=0)
    assert max(scores) > 2 * min(scores)
