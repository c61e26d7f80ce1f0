import gzip

import pytest

from fmserve import files
from tests.importers.golden import LIBFM, written

NAMES = ["city=New York", "url=a?b=c", "città=上海🙂", "price", "city=", 'disk=5" floppy', "#tag=1"]
CLEAN = "".join(f"{name}\t{row}\n" for row, name in enumerate(NAMES))
QUOTED = "".join('"' + name.replace('"', '""') + f'"\t"{row}"\n' for row, name in enumerate(NAMES))


def model_with(tmp_path, content):
    return LIBFM.model(vocabulary=written(tmp_path / "names.tsv", content))


def test_each_name_scores_as_its_row(tmp_path):
    by_name = model_with(tmp_path, CLEAN).predict(candidates=[[[name, 2]] for name in NAMES])
    by_row = LIBFM.model().predict(candidates=[[[row, 2]] for row in range(len(NAMES))])
    assert by_name.tolist() == by_row.tolist()


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n\n \n\t\n"),
        CLEAN.replace("\n", "\t\t\n"),
        CLEAN.replace("\t", "\t "),
        CLEAN.replace("\n", ".0\n"),
        CLEAN.rstrip(),
        "".join(f" {name}  \t {row} \n" for row, name in enumerate(NAMES)),
        "name\trow\n" + CLEAN,
        "field=value\tFeature ID\n" + CLEAN,
        "Vocabulary of 1 May\n\n\tindex\n" + CLEAN,
        "".join(reversed(CLEAN.splitlines(keepends=True))),
        '"name"\t"row"\n' + QUOTED,
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=range(15),
)
def test_a_file_as_users_save_it_gives_the_same_model(content, tmp_path):
    assert model_with(tmp_path, content).version == model_with(tmp_path, CLEAN).version


def test_names_may_share_a_row(tmp_path):
    first, second = model_with(tmp_path, "ad=a\t5\nad=b\t5\n").predict(candidates=[{"ad": "a"}, {"ad": "b"}])
    assert first == second == LIBFM.model().predict([[5, 1]])


@pytest.mark.parametrize("block_bytes", [4, 1 << 20])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a=1\t0\n\na=2,1\n", "line 3: expected name<TAB>row, with exactly one tab, found 'a=2,1'"),
        ("a\t1\t0\n", "line 1: expected name<TAB>row, with exactly one tab"),
        ("a=1\tx\na=2\t1\n", "line 1: expected name<TAB>row, where the row is a whole number"),
        ("0\tuser_id\n1\tad=2\n", "line 1: expected name<TAB>row, where"),
        ("name\trow\na=1\t0\na=2\t-1\n", "line 3: expected name<TAB>row, where"),
        ("a=1\t0\na=2\t1.5\n", "line 2: expected name<TAB>row, where"),
        ("a=1\t0\n\na=2\t999\n", "line 3: row 999 is past the model's last row, 307"),
        ("a=1\t1\na=2\t308\n", "seems to count from 1"),
        ("a=7\t0\n\na=7.0\t1\n", "'a=7' (line 1) and 'a=7.0' (line 3) are the same feature"),
        ("a=1\t1\na=2\t11\na=3\t1", "line 3: the file ends inside this line"),
        ("a=1\t0\na=é\t1\n".encode("latin-1"), "line 2: the text is not UTF-8"),
        ("name\trow\n", "has no names"),
    ],
)
def test_a_fault_is_named_with_its_line(content, message, block_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    path = written(tmp_path / "names.tsv", content)
    refusal = LIBFM.refusal(vocabulary=path)
    assert refusal.startswith(f"{path}: ")
    assert message in refusal


def test_an_endless_line_is_refused(tmp_path):
    path = written(tmp_path / "names.tsv", "a=1\t0\n" + "x" * 2 * files.MAX_LINE_LENGTH)
    assert "line 2: a line may hold at most" in LIBFM.refusal(vocabulary=path)
