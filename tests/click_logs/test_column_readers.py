import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fmserve import files
from fmserve.errors import InputError
from fmserve.tables.formats import delimited
from fmserve.training.dataset.fields import bucket_edges
from tests.training.clicks import dataset_of, model_of, planted_rows, write_csv


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def named_entries(dataset):
    vocabulary = dataset.vocabulary
    names = {row: f"{vocabulary.field_name(field)}={text}" for field, text, row in [*vocabulary.categories()][::-1]}
    names |= {row: name for field in range(len(vocabulary.fields)) for name, row in vocabulary.other_rows(field)}
    return [[names[row] for row in rows] for rows in np.split(dataset.rows.features, dataset.rows.starts[1:-1])]


def test_every_format_gives_the_same_model(tmp_path):
    rows = planted_rows(400)
    pq.write_table(pa.Table.from_pylist([{**row, "ad": float(row["ad"])} for row in rows]), tmp_path / "log.parquet")
    logs = write_csv(tmp_path / "log.csv", rows), write_json_lines(tmp_path / "log.jsonl", rows)
    assert len({model_of(log).version for log in (*logs, tmp_path / "log.parquet")}) == 1


def test_values_go_by_the_value_table_and_rare_ones_share_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 100)  # The first list comes after some batches without one.
    tags = ["7", 7, "7.0", "007", None, "x", "x", ["x", "", 7], [], ["y", None, "z"], [""], "", True, "TRUE", "true"]
    rows = [{"click": index % 2, "tag": tag} for index, tag in enumerate(tags)]
    found = [" ".join(names) for names in named_entries(dataset_of(write_json_lines(tmp_path / "log", rows)))]
    expected = "7|7|7|(rare)||x|x|x 7||(rare) (rare)|||true|true|true"
    assert "|".join(found).replace("tag=", "") == expected


def test_codes_survive_the_merging_of_many_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 20_000)
    users = np.random.default_rng(0).permutation(np.arange(45_000) % 15_000).tolist()
    log = write_csv(tmp_path / "log", [{"click": row % 2, "user": user} for row, user in enumerate(users)])
    assert named_entries(dataset_of(log)) == [[f"user={user}"] for user in users]


def test_it_says_what_it_made_of_each_column(tmp_path):
    extras = [
        {"id": 2**64 + index, "note": "", "hour": 14102100 + index // 30, "os": f"{index % 3}.1", "skip": 1}
        for index in range(600)
    ]
    log = write_csv(tmp_path / "log", [row | extra for row, extra in zip(planted_rows(600), extras, strict=True)])
    dataset = dataset_of(log, ignore=["skip"])
    assert [dataset.vocabulary.field(index) for index in range(len(dataset.vocabulary.fields))] == [
        ("user", "category"),
        ("ad", "category"),
        ("price", "buckets"),
        ("os", "category"),
    ]
    for name, words in {"id": "unique per row", "note": "empty", "hour": "time", "ad": "categories: 8"}.items():
        assert words in dataset.summaries[name]


def test_buckets_are_about_equally_full_and_a_heap_takes_one():
    assert bucket_edges(np.arange(100.0), 4).tolist() == [25, 50, 75]
    assert bucket_edges(np.sort(np.append(np.zeros(910), np.arange(1.0, 91))), 4).tolist() == [1, 31, 61]
    assert bucket_edges(np.append(np.zeros(2), np.ones(98)), 4).tolist() == [1]
    assert bucket_edges(np.ones(9), 4).tolist() == []


@pytest.mark.parametrize("count", [50, 1500])
@pytest.mark.parametrize("point", ".,")
def test_distinct_fractions_are_not_taken_for_categories(tmp_path, count, point):
    rows = [{**row, "price": str(row["price"]).replace(".", point)} for row in planted_rows(count)]
    with pytest.raises(InputError, match=r"'price' is mostly distinct fractions.*--numeric"):
        dataset_of(write_csv(tmp_path / "log", rows), numeric=[])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("click,price\n1,2\n0,free\n", {}, "line 3: expected a number.*'price', not 'free'"),
        ("click,a\n", {}, "at least two clicks and two non-clicks, not 0 and 0"),
        ("click,a\n" + "0,x\n" * 9, {}, "not 0 and 9"),
        ("click,a\n1,p\n1,q\n0,r\n0,s\n", {}, "no column is left.*'a' is left out: it is unique"),
        ("click,a=b\n1,x\n", {}, "'a=b'"),
        ("click,a\n1,x\n", {"ignore": ["b"]}, "no column 'b' for --ignore"),
        ("click,a\n1,x\n", {"numeric": ["click"]}, "which is the label"),
        ("click,a\n1,x\n", {"numeric": ["b*"]}, "no column 'b\\*' for --numeric"),
        ("click,a\n1,x\n", {"lists": ["a:"]}, "SEP of 1 to 4 bytes"),
        ("click,a\n1,x\n", {"lists": ["a"], "numeric": ["a"]}, "which is in --numeric"),
        ("click,_id\n1,x\n", {"trust": ["_id"]}, "never a feature"),
        ("click,n\n1,2\n0,-1\n", {"weight": "n"}, "line 3: expected a weight.*'n', not '-1'"),
        ("click,n\n1,2\n3,2\n", {"impressions": "n"}, "line 3: there are more clicks"),
        ("click,n\n0.5,2\n", {"impressions": "n"}, "line 2: expected a whole number of clicks"),
        ("1 3:1\n0 99999999999:1\n", {"label": "label"}, "line 2: feature 99,999,999,999 is past the limit"),
    ],
)
def test_a_log_that_cannot_be_learnt_from_is_refused(tmp_path, text, options, message):
    (tmp_path / "log").write_text(text)
    with pytest.raises(InputError, match=message):
        dataset_of(tmp_path / "log", **options)
