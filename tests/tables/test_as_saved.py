"""Small made-up files, each of which stands for a way in which people save them.

In most, the value of the first request is clicked 90% of the time. A value that is misread scores about 0.5.
"""

import json
from pathlib import Path

import pytest

from fmserve.cli.main import app
from fmserve.errors import FmserveError
from fmserve.models.model import Model

CASES = Path(__file__).parent / "as_saved"
USUALLY_CLICKED = pytest.approx(0.9, abs=0.05)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr()

    return run


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model.fm"


@pytest.fixture
def train(run, model):
    return lambda log, *options: run("train", CASES / log, "-o", model, *options).err


@pytest.fixture
def score(run, model):
    return lambda log: [float(line) for line in run("score", model, CASES / log).out.split()]


@pytest.mark.parametrize(
    ("log", "options"),
    [
        ("null-markers/log.tsv", []),
        ("padded-cells/log.csv", ["--columns", "click,v"]),
        ("spark-escaped-quote/log.csv", []),
        ("exponent-ids/log.csv", []),
        ("parquet-timestamp/log.parquet", []),
        ("unicode-nfd/log.csv", []),
    ],
)
def test_a_request_finds_its_value_however_the_log_spelt_it(train, score, model, log, options):
    train(log, *options)
    requests = Path(log).with_name("request.jsonl")
    rows = [json.loads(line) for line in (CASES / requests).read_text().splitlines()]
    assert score(requests) == Model.load(model).predict(candidates=rows).tolist() == [USUALLY_CLICKED] * len(rows)


def test_every_null_marker_but_namibia_is_the_missing_value(train, model):
    train("null-markers/log.tsv")
    markers = [None, "\\N", "NULL", "null", "nan", "NaN", "None", "NA"]
    *missing, namibia = Model.load(model).predict(candidates=[{"v": marker} for marker in markers])
    assert missing == [missing[0]] * 7
    assert namibia < missing[0] - 0.2


@pytest.mark.parametrize("log", ["numeric-null/log.tsv", "numeric-null/log.jsonl"])
def test_null_markers_among_numbers_are_missing(train, score, model, log):
    assert "missing" in train(log, "--numeric", "v")
    missing = Model.load(model).predict(candidates=[{"v": marker} for marker in (None, "\\N", "NA", "NULL")])
    assert missing.tolist() == score(log)[:1] * 4


def test_a_float32_id_keeps_all_its_digits(train, score):
    train("float32-ids/log.parquet")
    exact, rounded = score("float32-ids/request.jsonl")
    assert exact == USUALLY_CLICKED
    assert rounded < 0.7


@pytest.mark.parametrize(
    ("log", "options"),
    [
        ("stray-quote/log.tsv", []),
        ("spark-folder/log", []),
        ("hive-ctrl-a/000000_0", ["--columns", "click,v"]),
        ("excel/sep.csv", []),
        *((f"compressed/log.csv.{suffix}", []) for suffix in ("zst", "bz2", "xz")),
        *((f"libsvm-dialects/{name}.txt", []) for name in ("comment", "qid", "commas")),
    ],
)
def test_no_row_is_lost(train, log, options):
    assert "200 rows, of which 100 " in train(log, *options)


def test_libsvm_may_start_with_a_bare_label(train):
    assert "201 rows, of which 100 " in train("libsvm-dialects/bare-first-row.txt")


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("parquet-parts-joined/joined.parquet", "several Parquet files joined"),
        ("libsvm-dialects/vw.txt", "Vowpal Wabbit"),
        ("weight-column/log.csv", "--weight"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(train, model, log, message):
    with pytest.raises(FmserveError, match=message):
        train(log)
    assert not model.exists()


def test_a_label_with_a_weight_is_no_feature(train, score):
    train("libsvm-label-weight/plain.libsvm")
    assert score("libsvm-label-weight/weighted.libsvm") == score("libsvm-label-weight/rows.libsvm")


def test_counted_rows_are_weighted(train, score):
    train("weight-column/log.csv", "--weight", "weight")
    assert score("weight-column/request.jsonl") == [pytest.approx(0.015, abs=0.007)]


def test_cells_of_several_values_give_the_model_of_lists(train, score):
    assert "--list" in train("multi-valued-cells/bar.csv")
    train("multi-valued-cells/lists.parquet")
    expected = score("multi-valued-cells/request.jsonl")
    train("multi-valued-cells/bar.csv", "--list", "tags")
    assert score("multi-valued-cells/request.jsonl") == pytest.approx(expected, abs=1e-9)


def test_lists_in_brackets_are_learnt_and_scored_as_lists(train, score, tmp_path):
    log, request = tmp_path / "log.csv", tmp_path / "request.jsonl"
    rows = [row for n in range(100) for row in [(int(n % 10 > 0), ["sport", "news"]), (int(n % 10 == 0), ["food"])]]
    log.write_text("click,tags\n" + "".join(f'{click},"{tags}"\n' for click, tags in rows))
    request.write_text('{"tags": ["sport", "news"]}')
    assert "--list tags" in train(log)
    train(log, "--list", "tags")
    assert score(request) == [USUALLY_CLICKED]
    assert score(request)[0] in score(log)


@pytest.mark.parametrize("log", ["pandas-index/log.csv", "pandas-index/log.parquet", "epoch-time/log.csv"])
def test_an_index_and_a_time_are_left_out(train, model, log):
    train(log)
    assert [field.name for field in Model.load(model).fields()] == ["v"]


def test_a_sheets_total_is_no_ad(run, tmp_path):
    with pytest.raises(FmserveError, match="line 4"):
        run("catalog", CASES / "catalog-total-row/ads.csv", "--id", "id", "--bid", "bid", "--store", tmp_path / "store")


def test_weights_saved_from_a_parallel_module_are_imported(run, model):
    run("import", "torchfm", CASES / "torchfm-prefix/fm.safetensors", "--field-sizes", "3,2", "-o", model)
    assert len(Model.load(model).w) == 5


def test_a_decomposed_vocabulary_takes_composed_requests(run, model, tmp_path):
    (names := tmp_path / "names.tsv").write_text("city=Sa\u0303o Paulo\t0\ncity=Oslo\t1\nad=a\t3\n")
    source = CASES / "torchfm-prefix/fm.safetensors"
    run("import", "torchfm", source, "--field-sizes", "3,2", "--vocabulary", names, "-o", model)
    cities = [{"city": city} for city in ("S\u00e3o Paulo", "Sa\u0303o Paulo", "Lima")]
    composed, decomposed, unseen = Model.load(model).predict({"ad": "a"}, cities)
    assert composed == decomposed != unseen
