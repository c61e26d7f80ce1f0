import bz2
import csv
import gzip
import io
import lzma
import zlib
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fmserve.errors import InputError
from fmserve.tables import open_table
from fmserve.tables.formats import delimited
from fmserve.tables.labels import find_label
from tests.tables.reading import read

CLEAN = "click,site,id\n1,623049e6,18446744073709551617\n0,,007\n"
ROWS = [{"click": "1", "site": "623049e6", "id": "18446744073709551617"}, {"click": "0", "site": "", "id": "007"}]


@pytest.fixture
def save(tmp_path):
    def save(content, name="log"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def lines_of(path):
    return [line for batch in open_table(path).batches() for line in batch.lines.tolist()]


def parquet_bytes(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, compression="none", write_page_checksum=True, write_page_index=True)
    return file.getvalue()


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and a blank line": "\ufeff\n" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "Ctrl-A": CLEAN.replace(",", "\x01"),
    "Excel's separator line": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "empty cells above the header": ",,\n" + CLEAN,
    "spaces before quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "spaces after commas": CLEAN.replace(",", ", "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "blank rows": "\n \n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "no final line end": CLEAN.strip(),
    "JSON Lines": '\ufeff{"click":1,"site":"623049e6","id":18446744073709551617}\r\n\n{"click":0.0,"id":"007"}',
    "Parquet": parquet_bytes(click=[1, 0], site=["623049e6", None], id=["18446744073709551617", "007"]),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_exact_texts(save, way, pack):
    content = SAVED[way]
    assert read(save(pack(content.encode() if isinstance(content, str) else content))) == ROWS


def test_a_padded_title_is_no_row_under_given_columns_but_a_sparse_row_is(save):
    with pytest.raises(InputError, match="line 1 seems to be a title"):
        read(save(b"Clicks in May,\nAd,Site\na,b\n"), ["ad", "site"])
    assert len(read(save(b"x,\na,b\n"), ["ad", "site"])) == 2
    assert read(save(b",ad\n0,a\n")) == [{"Unnamed: 0": "0", "ad": "a"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN + "\n1,a\n", "line 5: 2 cells, but line 1 has 3"),
        ('a,b\n"x\ny",1\n  \n1,2,3\n4,5\n', "line 5: 3 cells"),
        ("Clicks in May\n" + CLEAN, "line 2: .*line 1 is a title"),
        ("# Needed,# Extra,# Extra\n" + CLEAN, "line 1 is a comment"),
        ("# Needed | An id,# Extra | A name\n" + CLEAN, "line 1 is a comment"),
        ("0,1,1\n", "two columns are named '1'.*or add one if the file has no header"),
        ("Clicks in May,,\n,,\n" + CLEAN, "line 1 seems to be a title"),
        (";Clicks in May;\nSaved;today;\n" + CLEAN.replace(",", ";"), "line 1 seems to be a title"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2: a quote opens in column 'b'"),
        ('a,b\n1,"x\n2,y', "line 2: a quote opens in column 'b'"),
        ('a,b\n1,"x\n2,y"\n3,z\n', "line 2: a quote opens in column 'b'"),
        ('a,b\n"1,x\n2,y\n', "line 2: .*quote"),
        (CLEAN * 2, "line 4: the header comes again"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        (b"a,b\n1,2\n1,caf\xe9\n", "line 3: the text is not UTF-8"),
        (b"a,b\n1,2\n1,caf\xe9,3\n", "line 3: "),
        (CLEAN.encode("utf-16"), "line 1: the text is not UTF-8"),
        (gzip.compress(CLEAN.encode() * 9000, mtime=0)[:-30], "cut short"),
        (SAVED["Parquet"][:-30], "cut short"),
        (parquet_bytes(user=[b"\xff"]), "column 'user' has the type"),
        (SAVED["Parquet"].replace(b"623049e6", b"623049e7"), "damaged.*checksum"),
        (parquet_bytes(), "has no columns"),
        (SAVED["Parquet"] * 2, "several Parquet files"),
        (parquet_bytes(a=[1]) + parquet_bytes(a=list(range(999))), "several Parquet files"),
        (parquet_bytes(a=list(range(999))) + parquet_bytes(a=[1]), "several Parquet files"),
        ('a,b\n"x,1\ny",0\n', "line 2: a quote opens in column 'a'"),
        ('a,b\n1,"55" wide"\n', "line 2: a quote opens in column 'b'"),
        ('"a"\t"b"\n"x"\t"y', "line 2: a quote opens in column 'b'"),
        ("0:2 5:1\n1:3 6:1\n", "may be `label:weight`"),
        ("-1:2 5:1\n1:-2 5:1\n", "line 2: expected a weight"),
        (b"Obj\x01\x04", "Avro"),
        (b"PK\x03\x04...", "spreadsheet"),
        ('[{"a": 1}]', "JSON array"),
        ('{"a": 1}\n\n{"a": NaN,}', "line 3: expected one JSON object"),
        ('{"a": 1}\n[1]', "line 2: expected one JSON object"),
        ('{"a":' * 20 + "1" + "}" * 20, "nested past the limit of 16"),
        ('{"a": ' + "[" * 100_000, "line 1"),
        ("1 3:1\n0 3:1 4\n", "line 2: expected `feature:x`"),
        ("1 0:3:1\n0 3:1\n", "line 2: expected `field:feature:x`"),
        ("1 3:1\n\n0 3:nan\n", "line 3: .*not '3:nan'"),
        ("a,b\n1,2\n1," + "x" * (9 << 20), "line 3: .*limit of 4 MiB"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_fault_is_named_with_its_place(save, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content))


CELLS = st.text('ab"\\\n\t é😀', max_size=5)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(CELLS, CELLS, st.sampled_from(["", "\n", " \n", ",\n \n"])), max_size=30), st.booleans())
def test_cells_and_their_lines_survive_any_split_into_blocks(tmp_path_factory, rows, ends_badly):
    text, lines = io.StringIO(), []
    text.write("n,a,b\n")
    for a, b, blank in rows:
        lines.append(text.getvalue().count("\n") + 1)
        csv.writer(text, lineterminator="\n").writerow([1, a, b])
        text.write(blank)
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_text(text.getvalue() + "1,2\n1,2,3\n" * ends_badly)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", 64)
        if ends_badly:
            with pytest.raises(InputError, match=f"line {text.getvalue().count(chr(10)) + 1}: 2 cells"):
                read(path)
        else:
            assert read(path) == [{"n": "1", "a": a, "b": b} for a, b, _ in rows]
            assert lines_of(path) == lines


def test_columns_name_a_file_without_a_header_and_skip_the_same_header(save):
    names, body = ["click", "site", "id"], CLEAN.partition("\n")[2]
    assert read(save(body), names) == read(save(CLEAN), names) == ROWS
    with pytest.raises(InputError, match="3 cells, but --columns names 2"):
        read(save(body), names[:2])
    with pytest.raises(InputError, match="names its own columns"):
        read(save(SAVED["Parquet"]), ["a", "b", "c"])


def test_usual_columns_give_way_to_a_header(save):
    usual = [["id", "click", "site"], ["site", "id"]]
    assert read(save(CLEAN), usual_columns=usual) == ROWS
    assert read(save("a,7\n"), usual_columns=usual) == [{"site": "a", "id": "7"}]


def test_numbers_booleans_and_lists_go_by_the_value_table(save):
    expected = [
        {"n": "7", "flag": "true", "tags": ["1", "2"], "price": "0.5"},
        {"n": "0.0000001", "flag": "", "tags": [], "price": ""},
    ]
    lines = '{"n":7e0,"flag":true,"tags":[1,"2"],"price":0.50}\n{"n":1e-7,"flag":null,"tags":[]}'
    assert read(save(lines)) == expected
    columns = {"n": [7.0, 1e-7], "flag": [True, None], "tags": [[1, 2], None], "price": [Decimal("0.50"), None]}
    assert read(save(parquet_bytes(**columns))) == expected
    assert read(save(parquet_bytes(n=[float("nan")]))) == [{"n": ""}]


def test_types_that_json_lacks_are_their_usual_text():
    frame = pd.DataFrame({"month": pd.period_range("2020-01", periods=1, freq="M"), "band": pd.cut([1], [0, 2])})
    assert read(frame.assign(half=np.float16(0.1))) == [{"month": "2020-01", "band": "(0, 2]", "half": "0.1"}]


def test_a_column_as_texts_refuses_lists(save):
    (batch,) = open_table(save('{"ad":"a","tags":"x"}\n{"ad":7,"tags":["x","y"]}')).batches()
    assert [batch.texts("ad").at(row) for row in range(2)] == ["a", "7"]
    assert batch.records(["ad"])[0] == {"ad": "a"}
    with pytest.raises(InputError, match="line 2: column 'tags' holds a list"):
        batch.texts("tags")


def test_libsvm_rows_become_pairs(save):
    (batch,) = open_table(save("+1 3:1  07:.5 # a note\r\n# a remark\n-1\n4:-2e3\n")).batches()
    assert batch.pairs.features.to_pylist() == ["3", "07", "4"]
    assert batch.row_numbers().tolist() == [3, 7, 4]
    assert (batch.pairs.x.tolist(), batch.pairs.starts.tolist()) == ([1, 0.5, -2000], [0, 2, 2, 3])
    assert batch.single("label").to_pylist() == ["+1", "-1", ""]
    assert batch.lines.tolist() == [1, 3, 4]
    (batch,) = open_table(save("1 3:1\n0 ad=a:1\n")).batches()
    with pytest.raises(InputError, match="line 2: expected a feature's number"):
        batch.row_numbers()


PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
    "deflate": zlib.compress,
}


@pytest.mark.parametrize("name", PACKERS)
def test_a_compressed_file_is_read_to_its_end_or_refused(save, name):
    pack, (header, _, body) = PACKERS[name], CLEAN.encode().partition(b"\n")
    assert read(save(pack(header + b"\n" + body) + pack(body))) == ROWS * 2
    assert read(save(pack(SAVED["Parquet"]))) == ROWS
    with pytest.raises(InputError, match=f"the {name} data is cut short"):
        read(save(pack(CLEAN.encode())[:-5]))


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ('n,v\n1,"55\\""\n2,\\N\n3,"a,\\\\"\n4,""\n', ['55"', "\\N", "a,\\", ""]),
        ('n,v\n1,"C:\\"\n2,"a ""b"""\n', ["C:\\", 'a "b"']),
        ('n\tv\n1\t"27 inch\n2\t55"\n3\t"x"\n', ['"27 inch', '55"', '"x"']),
        ('n\tv\n1\t"Best" buy\n', ['"Best" buy']),
        ('n\tv\n1\t"a\tb"\n2\t"c\r\nd"\n', ["a\tb", "c\r\nd"]),
    ],
    ids=["Spark", "doubled", "raw tabs", "raw tabs with a quoted word", "quoted tabs"],
)
def test_quotes_are_read_as_their_writer_meant_them(save, content, cells):
    assert [row["v"] for row in read(save(content))] == cells


def test_a_first_word_with_a_colon_is_a_weighted_label_only_where_it_must_be(save):
    def pairs_of(content, needs_labels=False):
        table = open_table(save(content))
        if needs_labels:
            find_label(table, None)
        (batch,) = table.batches()
        weights = batch.pairs.weights
        return batch.row_numbers().tolist(), None if weights is None else weights.tolist()

    assert pairs_of("0:1 5:1\n1:1 6:1\n") == ([0, 5, 1, 6], None)
    assert pairs_of("0:0.5 5:1\n0:0.7 6:1\n") == ([0, 5, 0, 6], None)
    assert pairs_of("-1:2 5:1\n1 6:1\n") == ([5, 6], [2, 1])
    assert pairs_of("0:2 5:1\n1:3 6:1\n", needs_labels=True) == ([5, 6], [2, 3])


def test_libffm_rows_have_fields(save):
    (batch,) = open_table(save("1 0:3:1 12:40:0.5\n1:7:2\n")).batches()
    assert batch.row_numbers(field_aware=True).tolist() == [3, 40, 7]
    assert (batch.pairs.fields.tolist(), batch.pairs.x.tolist()) == ([0, 12, 1], [1, 0.5, 2])
    with pytest.raises(InputError, match="line 1: expected `feature:x`, not libffm's"):
        batch.row_numbers()


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("names", [["a", "b\nc"], ["a\n\nb", "c"], ['a "b"\nc', "d\ne"]])
def test_a_header_may_have_line_breaks_in_quotes(save, names, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([names, ["1", "2"]])
    assert read(save(text.getvalue())) == [dict(zip(names, "12", strict=True))]


@pytest.mark.parametrize(
    ("written", "cells"),
    [
        ([r"Rosa\'s", r"a\tb\nc", r"C:\\new", r"\N", "x"], ["Rosa's", "a\tb\nc", r"C:\new", r"\N", "x"]),
        ([r"a\nb", r"\N"], ["a\nb", r"\N"]),
        ([r"C:\new\table"], None),
        ([r"\\server\share"], None),
        ([r"AD\Nora", r"AD\tom"], None),
    ],
)
def test_escapes_are_undone_only_in_a_tsv_that_is_escaped_throughout(save, written, cells):
    content = "n\tv\n" + "".join(f"1\t{cell}\n" for cell in written)
    assert [row["v"] for row in read(save(content))] == (cells or written)
    assert [row["v"] for row in read(save(content.replace("\t", ",")))] == written


def repeated(text, count):
    """A column that starts with a null, and takes little room however long it is."""
    return pa.DictionaryArray.from_arrays(pa.array([None] + [0] * (count - 1), pa.int32()), [text])


@pytest.mark.parametrize("is_nested", [False, True])
def test_parquet_that_expands_is_read_a_few_rows_at_a_time(tmp_path, is_nested):
    column = repeated("x" * 500_000, 10_000)
    if is_nested:
        column = pa.ListArray.from_arrays([0, *range(10_001)], pa.StructArray.from_arrays([column], ["b"]))
    pq.write_table(pa.table({"a": column}), tmp_path / "log", compression="zstd", store_schema=False)
    table = open_table(tmp_path / "log")
    assert 100 < len(next(table.batches())) < 300


def test_a_parquet_row_has_the_limit_of_any_row(tmp_path):
    pq.write_table(pa.table({"a": repeated("x" * 5_000_000, 1000)}), tmp_path / "log", store_schema=False)
    with pytest.raises(InputError, match="row group 1 has a row that expands past the limit of 4 MiB"):
        open_table(tmp_path / "log")


def test_brackets_are_a_list_in_a_column_of_lists_unless_a_caller_sent_them(save):
    cells = ["['a', 'b']", "c|d", "{}"]
    for more, lists in ({}, [["a", "b"], ["c|d"], []]), ({"_p_click": [0.1] * 3}, cells):
        (batch,) = open_table(save(parquet_bytes(tags=cells, **more))).batches()
        assert batch.lists("tags").to_pylist() == lists


def test_parquet_whose_texts_are_stored_in_other_ways_is_sized_too(tmp_path):
    pairs = pa.array([[("k", "v")]], pa.map_(pa.string(), pa.string()))
    table = pa.table({"delta": ["a"], "plain": ["b"], "map": pairs, "none": pa.array([None], pa.string())})
    encodings = {"use_dictionary": ["map.key_value.key", "none"], "column_encoding": {"delta": "DELTA_BYTE_ARRAY"}}
    pq.write_table(table, tmp_path / "log", **encodings)
    assert read(tmp_path / "log") == [{"delta": "a", "plain": "b", "map.k": "v", "none": ""}]
