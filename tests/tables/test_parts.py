import gc
import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fmserve.errors import InputError
from fmserve.tables import open_table
from tests.minio_server import MinioServer
from tests.tables.reading import read


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    return write


@pytest.mark.parametrize(
    "source", ["logs", "logs/*", "logs/**", "logs/*/*", ["logs/hour=2", "logs/hour=10"], ["logs", "logs/hour=2"]]
)
def test_parts_come_once_in_order_with_their_partitions_and_all_their_columns(write, source):
    write(
        {
            "logs/hour=2/geo=S%C3%A3o/a.csv.gz": gzip.compress(b"click,old\n1,x\n"),
            "logs/hour=2/geo=S%C3%A3o/.a.csv.crc": b"\xff",
            "logs/hour=10/geo=__HIVE_DEFAULT_PARTITION__/b.jsonl": '{"new": ["y"], "click": 0}',
            "logs/hour=10/empty.csv": "",
            "logs/_temporary/0/c.csv": "click\n1\n",
            "logs/_SUCCESS": "done",
        }
    )
    assert read(source) == [
        {"click": "1", "old": "x", "new": "", "hour": "2", "geo": "São"},
        {"click": "0", "old": "", "new": ["y"], "hour": "10", "geo": ""},
    ]


def test_a_row_is_placed_in_its_own_part_and_progress_covers_all(write):
    write({"logs/a.csv": "ad,geo\n1,US\n", "logs/b.jsonl": '\n{"ad": 2, "geo": null}\n{"ad": 3}\n', "logs/c": "ad\n4"})
    shares = []
    batches = list(open_table("logs").batches(lambda done, total: shares.append(done / total)))
    assert [batch.place(0) for batch in batches] == ["logs/a.csv, line 2", "logs/b.jsonl, line 2", "logs/c, line 2"]
    assert batches[0].absent("geo") is None
    assert [batch.absent("geo").tolist() for batch in batches[1:]] == [[False, True], [True]]
    assert shares == sorted(shares)
    assert shares[0] < shares[-1] == 1


def test_a_column_in_the_file_wins_over_its_folder_and_a_name_may_look_like_a_pattern(write):
    write({"logs/day=1/a.csv": "day,ad\nmonday,x\n", "log[1].csv": "ad\ny\n"})
    pq.write_table(pa.table({"ad": ["z"]}), "logs/day=1/b.parquet")
    assert read("logs") == [{"day": "monday", "ad": "x"}, {"day": "1", "ad": "z"}]
    assert read("log[1].csv") == [{"ad": "y"}]


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        ({"logs/_SUCCESS": ""}, "logs", "holds no files"),
        ({}, "logs/*.csv", r"no file matches logs/\*"),
        ({"logs/a": "click,ad\n1,x\n", "logs/b": "0,y\n1,z\n"}, "logs", "logs/b shares no column with logs/a"),
        ({"logs/a": "click,ad\n1,x\n", "logs/b": "click,Ad\n1,z\n"}, "logs", "one letter case"),
        ({"logs/a": "label,ad\n1,x\n", "logs/b": "1 3:1\n"}, "logs", "is libsvm"),
        ({"logs/a": "ad\nx\n", "logs/_delta_log/0.json": "{}"}, "logs", "Delta Lake"),
        ({}, [{"ad": "x"}], "expected a pandas, Polars or Arrow table"),
    ],
)
def test_what_is_not_one_table_is_refused(write, files, source, message):
    write(files)
    with pytest.raises(InputError, match=message):
        read(source)


def test_parts_in_s3_are_named_by_their_urls_and_copied_only_while_the_table_is_open():
    with MinioServer() as minio:
        client = minio.client(url := minio.new_url())
        client.put("hour=10/a", b"ad\nz\n")
        client.put("hour=2/a", gzip.compress(b"ad\ny\n"))
        client.put("_SUCCESS", b"!")
        assert read(url) == read(f"{url}/hour=*") == [{"ad": "y", "hour": "2"}, {"ad": "z", "hour": "10"}]
        table = open_table(f"{url}/hour=2/a")
        assert [batch.place(0) for batch in table.batches()] == [f"{url}/hour=2/a, line 2"]
        (copy,) = table.files
        del table
        gc.collect()
        assert not copy.exists()
        client.put("_delta_log/0.json", b"{}")
        with pytest.raises(InputError, match="Delta Lake"):
            read(url)
