"""`join --shown --clicks`, on a tracker's hourly files."""

import json
import os
import random
from collections import defaultdict
from itertools import pairwise

import pyarrow.parquet
import pytest

import fmserve
from fmserve.errors import InputError
from fmserve.loop.join import log_files, matcher, steps
from fmserve.loop.join.prediction_log import PredictionLog
from fmserve.prediction_files import LAST_DELETION
from fmserve.store.learning import format_time
from fmserve.training import demo_traffic
from fmserve.training.demo_traffic import SentAuction
from tests.cli.commands import printed_by
from tests.prediction_logs import prediction, write_events, write_log, write_predictions

HOUR, START = 3600, 1_700_002_800  # A full hour.
THREE = {"p_click": [0.1, 0.2, 0.3], "candidates": [{"ad": "a"}, {"ad": "b"}, {"ad": "c"}]}


def at(hours):
    return format_time(START + hours * HOUR, exact=True)


def join(folder, **options):
    """The report, and each impression's id, ad and label."""
    output = folder / "joined.parquet"
    report = fmserve.join(folder / "log", shown=folder / "shown", clicks=folder / "clicks", output=output, **options)
    rows = pyarrow.parquet.read_table(output).to_pylist() if report.impressions else []
    assert [row["_time"] for row in rows] == sorted(row["_time"] for row in rows)
    return report, [(row["_id"], row["_ad"], row[options.get("label", "click")]) for row in rows]


def write_traffic(folder, hours, is_logged=lambda time, replica: True):
    """Two replicas, retries, lost bids, late clicks and repeated lines. Returns the true impressions, by time."""
    draw, logs, files, truth = random.Random(0), defaultdict(list), defaultdict(list), {}
    for number in range(hours * 240):
        name, time, replica = f"r{number}", START + number * 15 + 14.9, number % 2
        for attempt in range(1 + (draw.random() < 0.2)):
            if is_logged(time, replica):  # The last request of an hour may be retried in the next.
                logs[(replica + attempt) % 2].append(prediction(name, time=time + attempt, **THREE))
        for position in draw.sample(range(3), draw.choice([0, 1, 1, 2])):
            is_clicked = draw.random() < 0.3
            truth[name, "abc"[position], int(is_clicked)] = time
            delays = {"shown": draw.uniform(0, 30)} | ({"clicks": draw.uniform(0, 1500)} if is_clicked else {})
            for kind, delay in delays.items():
                files[kind, (time + delay - START) // HOUR] += [(name, position)] * draw.choice([1, 1, 1, 2])
    for replica, lines in logs.items():
        write_predictions(folder / "log" / f"replica-{replica}", lines, 1200)
    for (kind, hour), events in files.items():
        write_events(folder / kind / f"{hour:02.0f}.csv", events, START + (hour + 1) * HOUR)
    return truth


def write_small(folder, lines, shown, clicks):
    """A later request with both kinds of event closes the others."""
    write_log(folder / "log", [*lines, prediction("last", time=1e5)])
    for kind, text in (("shown", shown), ("clicks", clicks)):
        (folder / kind).mkdir()
        (folder / kind / "1.csv").write_text(text)
        (folder / kind / "2.jsonl").write_text('{"id": "last"}')


def test_windows_joined_one_by_one_add_up_to_exactly_the_trackers_impressions_and_clicks(tmp_path, monkeypatch):
    truth = write_traffic(tmp_path, 6)
    edges = [0, 1, 2, 2.004, 3.5, 5]
    windows = [join(tmp_path, start=at(start), end=at(end), wait="30m") for start, end in pairwise(edges)]
    expected = sorted(row for row, time in truth.items() if time < START + 5 * HOUR)
    assert sorted(row for _, rows in windows for row in rows) == expected
    assert not any(report.log_gaps or report.counts["outcomes without a request"] for report, _ in windows)
    # However the work is cut up.
    monkeypatch.setattr(log_files, "_BLOCK_BYTES", 1)
    monkeypatch.setattr(steps, "_BYTES_AT_ONCE", 30_000)
    monkeypatch.setattr(matcher, "_ROWS_AT_ONCE", 100)
    assert sorted(join(tmp_path, end=at(5), wait="30m")[1]) == expected


def test_a_join_goes_on_exactly_where_the_last_was_closed(tmp_path):
    truth = write_traffic(tmp_path, 4)
    hidden = {path: path.with_name(f".{path.name}") for path in tmp_path.glob("clicks/0[2-9].csv")}
    for path, away in hidden.items():
        path.rename(away)
    first, rows = join(tmp_path, wait="30m")
    assert START + 1.4 * HOUR < first.end <= START + 1.5 * HOUR, "a tracker that has stopped stops the clock"
    assert first.counts["young impressions"] > 0
    for path, away in hidden.items():
        away.rename(path)
    second, more = join(tmp_path, start=format_time(first.end, exact=True), wait="30m")
    assert sorted(rows + more) == sorted(row for row, time in truth.items() if time < second.end)


def test_nothing_is_closed_without_a_click(tmp_path):
    write_small(tmp_path, [prediction("x")], "id\nx\n", "id\n")
    (tmp_path / "clicks/2.jsonl").unlink()
    report, rows = join(tmp_path)
    assert (rows, report.end, report.counts["young impressions"]) == ([], None, 2)


@pytest.mark.parametrize("is_copied", [False, True])
def test_only_the_files_that_the_hours_need_are_read(tmp_path, monkeypatch, is_copied):
    truth, read, blocks = write_traffic(tmp_path, 8), set(), log_files.LogFile.blocks
    monkeypatch.setattr(log_files.LogFile, "blocks", lambda file: read.add(file) or blocks(file))
    for path in tmp_path.glob("log/*/*") if is_copied else ():
        path.touch()
    (old := tmp_path / "shown/00.csv").write_bytes(b"\xff not read")
    os.utime(old, (START, START + HOUR))
    _, rows = join(tmp_path, start=at(4), end=at(5), wait="30m")
    assert sorted(rows) == sorted(row for row, time in truth.items() if 4 <= (time - START) / HOUR < 5)
    assert all(2.2 < (file.time_bounds[0] - START) / HOUR < 5.7 for file in read)


def test_a_copied_file_that_spans_many_hours_is_read(tmp_path):
    lines = [prediction(str(hour), time=START + hour * HOUR) for hour in range(9)]
    write_predictions(tmp_path / "log", lines, 1e10)
    next((tmp_path / "log").iterdir()).touch()
    for kind in ("shown", "clicks"):
        write_events(tmp_path / kind / "all.csv", [(hour, 0) for hour in range(9)])
    assert join(tmp_path, start=at(6), end=at(7))[1] == [("6", "", 1)]


@pytest.mark.parametrize(("missing", "hours"), [((0,), (2, 3)), ((0, 1), (2, 3)), ((), (0, 0))])
def test_a_missing_part_of_a_sampled_log_is_found(tmp_path, missing, hours):
    def is_logged(time, replica):
        is_missing = replica in missing and hours[0] <= (time - START) / HOUR < hours[1]
        return random.Random(time).random() < 0.9 and not is_missing

    write_traffic(tmp_path, 5, is_logged)
    report, _ = join(tmp_path, start=at(1), end=at(4), wait="30m")
    found = [((gap.start - START) / HOUR, (gap.end - START) / HOUR) for gap in report.log_gaps]
    assert found == [pytest.approx(hours, abs=0.35)] * bool(missing)


@pytest.mark.parametrize(("later_share", "shown_a_request"), [(0.1, 1), (0.1, 10), (1, 1)])
def test_neither_a_change_of_the_log_share_nor_its_chance_is_a_gap(tmp_path, later_share, shown_a_request):
    """The replicas take the new share half an hour apart."""
    draw, lines, shown = random.Random(0), [], []
    for number in range(6000):
        share = later_share if number > (600, 900)[number % 2] else 0.5
        if draw.random() < share:
            lines.append(prediction(str(number), [0.5] * 10, START + 6 * number, log_share=share))
        shown += [(number, position) for position in range(shown_a_request)]
    write_predictions(tmp_path / "log", lines, HOUR)
    for kind in ("shown", "clicks"):
        write_events(tmp_path / kind / "all.csv", shown)
    assert join(tmp_path)[0].log_gaps == []


def test_a_click_marks_the_impression_that_it_fits_and_never_makes_one(tmp_path):
    names = ["by id", "by ad", "other ad", "not shown", "two"]
    shown = "id,candidate,click\nby id,1,0\nby ad,2,0\nby ad,0,1\nother ad,0,1\ntwo,0,0\ntwo,1,0\n,0,0\n"
    clicks = "id,ad\nby id,\nby id,\nby ad,c\nother ad,b\nnot shown,a\ntwo,\n"
    write_small(tmp_path, [prediction(name, **THREE) for name in names], shown, clicks)
    with pytest.raises(InputError, match="'two' showed several ads, and its click does not say on which"):
        join(tmp_path)
    report, rows = join(tmp_path, skip_ambiguous=True, label="won")
    assert rows == [
        ("by id", "b", 1),
        ("by ad", "a", 0),
        ("by ad", "c", 1),
        ("other ad", "a", 0),
        ("two", "a", 0),
        ("two", "b", 0),
    ]
    assert report.counts == {
        "young impressions": 1,
        "requests without an outcome": 1,
        "outcomes without an id": 1,
        "clicks without an impression": 2,
        "ambiguous outcomes": 1,
        "repeated outcomes": 1,
    }


def test_a_conversion_model_learns_from_the_clicks_and_any_column_can_be_named(tmp_path):
    columns = {"p_click": [0.1, 0.2], "candidates": {"creative": [7, 8], "size": ["big", "small"]}}
    write_log(
        tmp_path / "log", [prediction(name, time=time, model="cvr", **columns) for time, name in enumerate("xyz")]
    )
    (tmp_path / "clicks.tsv").write_text("Auction\tcreative\nx\t8\ny\t7.0\nz\t7\n")
    (tmp_path / "sales").write_text('{"auction": "y"}{"auction": "z"}')
    arguments = ["--shown", tmp_path / "clicks.tsv", "--clicks", tmp_path / "sales", "-o", tmp_path / "out.parquet"]
    options = ["--name", "cvr", "--id", "auction", "--ad", "creative", "--label", "sale", "--wait", "1s"]
    assert "50.000%" in printed_by("join", tmp_path / "log", *arguments, *options)
    rows = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    assert [(row["size"], row["_p_click"], row["sale"]) for row in rows] == [("small", 0.2, 0), ("big", 0.1, 1)]


@pytest.mark.parametrize(
    "text",
    ["id,candidate\nx,0\nla", 'id,candidate\nx,0\n"la', '{"id": "x"}\n{"id": "la'],
    ids=["cell", "quote", "JSON"],
)
def test_half_a_line_at_the_end_of_a_file_that_is_being_written_is_passed_over(tmp_path, text):
    write_small(tmp_path, [prediction("x")], "id\n", "id\nx\n")
    (tmp_path / "shown/now").write_text(text)
    report, rows = join(tmp_path)
    assert rows == [("x", "", 1)]
    assert report.notes[0].endswith(f"last line of 1 file(s), such as {tmp_path}/shown/now.")
    (tmp_path / "shown/now").write_text(text + "\n" + text)
    with pytest.raises(InputError, match="shown/now"):
        join(tmp_path)


def test_one_folder_for_both_kinds_of_event_is_refused(tmp_path):
    write_small(tmp_path, [prediction("x")], "id\nx\n", "id\n")
    with pytest.raises(InputError, match="is in both --shown and --clicks"):
        fmserve.join(
            tmp_path / "log", shown=tmp_path / "shown", clicks=tmp_path / "*/1.csv", output=tmp_path / "o.parquet"
        )


@pytest.mark.parametrize("step", ["scan", "expect"])
def test_a_file_that_is_deleted_meanwhile_costs_only_its_own_requests(tmp_path, monkeypatch, step):
    write_small(tmp_path, [prediction("kept", time=2)], "id\ngone\nkept\n", "id\ngone\n")
    doomed, original = (
        write_log(tmp_path / "log", [prediction("gone")], "predictions-0.jsonl.zst"),
        getattr(PredictionLog, step),
    )
    monkeypatch.setattr(PredictionLog, step, lambda *arguments: doomed.unlink() or original(*arguments))
    assert join(tmp_path)[1] == [("kept", "", 0)]


def test_requests_that_were_deleted_before_they_closed_are_an_error(tmp_path):
    write_traffic(tmp_path, 4)
    (tmp_path / "log" / LAST_DELETION).write_text(json.dumps({"until": START + HOUR, "at": START + 1.75 * HOUR}))
    with pytest.raises(InputError, match=f"deleted the requests up to {at(1)}, before they were closed"):
        join(tmp_path, start=at(0))
    assert join(tmp_path, start=at(0), wait="30m")[0].deleted_until == START + HOUR
    assert join(tmp_path, start=at(1.1))[0].deleted_until is None
    with pytest.raises(InputError, match="before they were closed"):
        join(tmp_path, wait="1d")


def test_the_demos_late_clicks_come_with_its_next_run(tmp_path):
    sent = [SentAuction(f"r{n}", n % 3, n % 2 == 1, START + n / 100) for n in range(600)]
    write_log(tmp_path / "log", [prediction(one.id, time=one.time, **THREE) for one in sent])
    _, clicks = demo_traffic.write_events(sent[:300], tmp_path)
    assert "r299" not in clicks.read_text().split()
    demo_traffic.write_events(sent[300:], tmp_path)
    report, rows = join(tmp_path, wait="1s")
    assert len(rows) > 400
    assert rows == [(one.id, "abc"[one.shown], one.clicked) for one in sent if one.time < report.end]
