import pytest

from fmserve.errors import InputError
from fmserve.tables import open_table
from fmserve.tables.labels import LabelReader, find_label


def table_of(tmp_path, text):
    (tmp_path / "log.csv").write_text(text)
    return open_table(tmp_path / "log.csv")


def labels_of(tmp_path, cells):
    (batch,) = table_of(tmp_path, "y,ad\n" + "".join(f"{cell},a\n" for cell in cells)).batches()
    return LabelReader("y").read(batch).tolist()


@pytest.mark.parametrize(
    "cells", [("1", "0"), ("+1", "-1"), ("1.0", "0.0"), ("TRUE", "false"), ("t", "f"), (" 1", "0 ")]
)
def test_spellings_of_a_label(tmp_path, cells):
    assert labels_of(tmp_path, cells) == [True, False]


@pytest.mark.parametrize(
    ("cells", "message"),
    [(("1", "2"), "line 3: .*not '2'"), (("1", ""), "line 3: .*an empty cell"), (("0", "-1"), r"both -1 \(.*line 3\)")],
)
def test_other_labels_are_refused(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        labels_of(tmp_path, cells)


def test_the_label_is_found_only_when_it_is_clear(tmp_path):
    assert find_label(table_of(tmp_path, "ad,Click\n"), None) == "Click"
    assert find_label(table_of(tmp_path, "label,Won\n"), None, usual="won") == "Won"
    for header, given, message in [
        ("label,click", None, "any of 'label', 'click'"),
        ("ad,won", None, "Name the one that records clicks with --label"),
        ("ad,Click", "click", "'Click', which differs in letter case"),
        ("Clicks in May,,", "click", "remove it if it is a title"),
    ]:
        with pytest.raises(InputError, match=message):
            find_label(table_of(tmp_path, header + "\n"), given)
