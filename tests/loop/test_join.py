import random
import shutil
import stat
import tempfile
import time

import pyarrow.parquet
import pytest

import fmserve
from fmserve.errors import InputError
from fmserve.loop.join import log_files, steps
from fmserve.loop.join.report import report_lines
from fmserve.prediction_files import zstd
from tests.prediction_logs import prediction, write_log
from tests.support import ROOT
from tests.tables.reading import read

TWO = {"p_click": [0.1, 0.2], "features": {"city": "Oslo"}, "candidates": [{"ad": "a"}, {"ad": "b"}]}


@pytest.fixture
def run(tmp_path):
    def run(lines, *outcomes, name="default", wait=0, **options):
        if lines:
            write_log(tmp_path / "log", lines)
        paths, output = (
            [tmp_path / f"outcomes-{number}.csv" for number in range(len(outcomes))],
            tmp_path / "joined.parquet",
        )
        for path, text in zip(paths, outcomes, strict=True):
            path.write_text(text)
        report = fmserve.join(tmp_path / "log", paths, output=output, name=name, wait=wait, **options)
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
    assert (report.left_out_fields, report.counts["repeated outcomes"]) == ({"_id": 2}, 1)
    assert "the request's were kept: 'geo'" in report.notes[0]


def test_fields_come_and_go_and_files_are_merged_in_order_of_time(run, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "_BYTES_AT_ONCE", 1)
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
        ("id,candidate,_unit\nx,0,1\n", {"label": "_unit"}, "label needs another name"),
        ("id,click\nx,1\n", {"candidate": "slot"}, "no column 'slot' for --candidate"),
        ("id,click\n1.72386E+18,1\n", {}, "went through a floating-point number"),
        ("id,click\nx,1\n", {"start": "yesterday"}, "--from takes a time"),
        ("id,click\nx,1\n", {"start": "2027-01-02", "end": "2027-01-01"}, "--to .* is before --from"),
        ("id,click\nx,1\n", {"shown": "outcomes.csv"}, "both --shown and --clicks, or else OUTCOMES"),
        ("id,candidate,click\nx,0,1\n", {"name": "cvr"}, "only of 'default'"),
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


def test_a_file_of_clicks_of_which_only_some_have_an_impression_is_refused(run):
    lines = [prediction(name) for name in "abcd"]
    with pytest.raises(InputError, match=r"outcomes-1.csv holds nothing but clicks, and 1 of 2 .*--clicks"):
        run(lines, "id,click\nb,0\nc,0\n", "id,click\na,1\nb,1\n")
    _, rows = run(lines, "id,click\nb,0\nc,0\n", "id,click\na,1\nd,1\n")  # Each impression is in one of the files.
    assert [row["click"] for row in rows] == [1, 0, 0, 1]


def test_an_outcome_for_another_ad_is_not_joined_to_the_only_candidate(run):
    lines = [prediction(name, candidates=[{"ad": "a"}]) for name in "wx"]
    lines += [
        prediction("y", features={"ad": "a"}),
        prediction("z", features={"city": "Oslo"}),
        prediction("two", **TWO),
    ]
    report, rows = run(lines, "id,ad,click\nw,a,0\nx,b,1\ny,b,1\nz,b,0\ntwo,b,0\n")
    assert [(row["_id"], row["_ad"], row["_p_click"]) for row in rows] == [
        ("w", "a", 0.5),
        ("z", "b", 0.5),
        ("two", "b", 0.2),
    ]
    assert report.counts["outcomes without a candidate"] == 2


def test_keys_that_would_stop_the_loop_are_left_out_and_counted(run, tmp_path):
    lines = [prediction(str(n), features={"city": n % 3}) for n in range(300)]
    lines[0]["features"] |= {"click": 1, "Click": 1, "": 1, "count": 1, "y": 1}
    lines[1]["features"] |= {f"junk{n}": n for n in range(9998)}
    lines[2]["features"] |= {"count": 2, "City": "rare"}
    report, rows = run(lines, "id,click\n" + "".join(f"{n},{n % 4 == 0}\n" for n in range(300)))
    assert [name for name in rows[0] if not name.startswith("_")] == ["click", "city", "count", "y", "City"]
    assert (len(report.left_out_fields), report.left_out_fields["Click"]) == (10_001, 1)
    assert "Left out 10,001 value(s)" in report_lines(report)[0]
    assert "city" in [field.name for field in fmserve.train(tmp_path / "joined.parquet", factors=0).fields()]


@pytest.mark.parametrize(
    "stray", [{"w": "wide"}, {"Gone": 1}, {"n2": "abc"}, {"n1": "abc"}, {"n1": [0.5, "abc"]}], ids=str
)
def test_a_stray_key_that_means_something_to_the_model_stops_neither_training_nor_the_gate(run, tmp_path, stray):
    rows = [{"city": n % 3, "n1": n / 300} for n in range(300)]
    log = pyarrow.Table.from_pylist([row | {"gone": n % 2, "w": 2, "click": n % 5 == 0} for n, row in enumerate(rows)])
    model = fmserve.train(log, "click", 0, numeric=["n*"], weight="w")
    rows[7] |= stray
    lines = [prediction(str(n), features=row) for n, row in enumerate(rows)]
    run(lines, "id,click\n" + "".join(f"{n},{n % 5 == 1}\n" for n in range(300)))
    assert fmserve.train(tmp_path / "joined.parquet", init=model).about["log_rows"] == 300
    assert fmserve.publish(model, tmp_path / "store", gate=tmp_path / "joined.parquet") == model.version


def test_a_log_that_release_0_2_0_wrote_is_joined(run, tmp_path):
    shutil.copytree(ROOT / "tests/formats/2/predictions", tmp_path / "log")
    report, rows = run([], "id,candidate,click\nrows,1,1\ncolumns,0,0\n3,1,0\nrank,1,1\n")
    assert [[row[name] for name in ("_id", "_unit", "geo.city", "size", "bid", "_p_click")] for row in rows] == [
        ["rows", "u1", "Oslo", "small", None, 0.2],
        ["columns", "", "Oslo", "big", None, 0.1],
        ["3", "", "Oslo", "small", "1", 0.2],
        ["rank", "7", "Oslo", "big", "2", 0.2],
    ]
    assert [trial.version for trial in report.trials] == ["beef00000000"]


def test_the_joined_file_is_private_and_any_temporary_folder_will_do(run, tmp_path, monkeypatch):
    (odd := tmp_path / "what? it's *").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(odd))
    run([prediction("x", unit="u"), prediction("y", unit="")], "id,click\nx,1\ny,0\n")
    assert stat.S_IMODE((tmp_path / "joined.parquet").stat().st_mode) == 0o600
    assert pyarrow.parquet.read_table(tmp_path / "joined.parquet")["_unit"].to_pylist() == ["u", ""]
    assert not list(odd.iterdir())


def test_a_field_is_null_unless_it_was_sent_with_a_value(run):
    sent = [{"a": "7.0"}, {"a": 7.0}, {"a": ""}, {"a": None}, {}]
    _, rows = run([prediction(str(n), features=row) for n, row in enumerate(sent)], "id,click\n0,0\n1,0\n2,0\n3,0\n4,0")
    assert [row["a"] for row in rows] == ["7.0", "7", "", None, None]


def test_a_huge_value_leaves_the_joined_log_readable(run, tmp_path):
    huge = "é" * (3 << 20)
    report, _ = run([prediction("x", unit=huge, features={"a": huge, "b": [huge, "c"]})], "id,click\nx,1\n")
    assert report.counts["cut values"] == 3
    (row,) = read(tmp_path / "joined.parquet")
    assert (row["_unit"], row["a"], row["b"]) == (huge[:100_000], huge[:100_000], [huge[:100_000], "c"])


def test_a_row_with_more_values_than_any_model_takes_loses_its_lists(run, tmp_path):
    """The server took them because its model lacked those fields."""
    many = {"city": "Oslo", "a": ["x"] * 6000, "b": ["y"] * 6000}
    lines = [prediction("many", features=many), prediction("few", features={"a": ["x"] * 6000})]
    report, rows = run(lines, "id,click\nmany,1\nfew,0\n")
    model = fmserve.Model.build(0, [0, 0, 0], [[0]] * 3, ["city=Oslo", "a=x", "b=y"])
    assert model.score(tmp_path / "joined.parquet").tolist() == [0.5, 0.5]
    assert [(row["city"], len(row["a"] or ())) for row in rows] == [("Oslo", 0), (None, 6000)]
    assert report.counts["long lists"] == 2


def test_a_frame_that_expands_without_end_is_refused_early(run, tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "_LONGEST_LINE_BYTES", 8 << 20)
    write_log(tmp_path / "log", []).write_bytes(zstd.compress(bytes(32 << 20)))
    with pytest.raises(InputError, match="is damaged: it has a line of over 8 MiB"):
        run([], "id,click\nx,1\n")


def test_an_ads_name_matches_in_decomposed_unicode(run):
    line = prediction("x", [0.1, 0.2], candidates=[{"ad": "tea"}, {"ad": "caf\xe9"}])
    assert [row["_p_click"] for row in run([line], "id,ad,click\nx,cafe\u0301,1\n")[1]] == [0.2]


def test_a_uuid_matches_in_either_case_and_no_other_id_does(run):
    uuid = "14f4733f-3e7d-4bfb-87a2-ea20b2f14c94"
    report, rows = run([prediction(uuid), prediction("abc")], f"id,click\n{uuid.upper()},1\nABC,1\n")
    assert [row["_id"] for row in rows] == [uuid]
    assert "One has the id 'ABC', and the log has 'abc'" in report.notes[0]


def test_long_ids_that_went_through_a_float_are_refused(run):
    ids = [1723858944000012288 + (n // 4 << 22) + n % 4 for n in range(40)]
    lines = [prediction(str(id_)) for id_ in ids]
    assert len(run(lines, "id,click\n" + "".join(f"{id_},0\n" for id_ in ids))[1]) == 40
    with pytest.raises(InputError, match="went through a floating-point number"):
        run(lines, "id,click\n" + "".join(f"{float(id_):.0f},0\n" for id_ in ids))


def test_long_ids_of_a_quiet_hour_are_not_taken_for_rounded_ones(run):
    busy, quiet = (
        [1723858944000012288 + (n << 22) + count for n in numbers]
        for numbers, count in ((range(200), 1), (range(200, 240), 0))
    )
    _, rows = run([prediction(str(id_)) for id_ in busy + quiet], "id,click\n" + "".join(f"{id_},0\n" for id_ in quiet))
    assert len(rows) == 40


def test_positions_of_which_none_is_0_get_a_note(run):
    report, _ = run(
        [prediction(str(n), **TWO) for n in range(30)],
        "id,candidate,click\n" + "".join(f"{n},1,0\n" for n in range(30)),
    )
    assert "counted from 1" in report.notes[0]
