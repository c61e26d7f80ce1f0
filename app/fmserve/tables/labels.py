"""Which column says whether a row was clicked, and what it says."""

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError, listed, quote
from fmserve.features.text.values import parse_numbers
from fmserve.tables.arrow import to_texts
from fmserve.tables.rows import TableRows
from fmserve.tables.table import JOINED_MARK, Table

_USUAL_NAMES = ("label", "click", "clicked", "is_click", "is_clicked", "target", "y")
_WORDS = {"false": 0, "true": 1, "f": 0, "t": 1}  # PostgreSQL writes the short ones.


def find_label(table: Table, given: str | None, usual: str | None = None) -> str:
    """The column that `--label` names, or else `usual`, or else the only one that is named as labels usually are."""
    table.expect_labels()
    if given is not None:
        table.require(given, "--label")
        return given
    if usual in table.columns:
        return str(usual)
    if usual is None and table.columns[:1] == ("_id",) and JOINED_MARK in table.columns:
        # A request's field may have any name. `fmserve join` writes the label right after its own columns.
        usual = next((name for name in table.columns if not name.startswith("_")), None)
        return find_label(table, None, usual or _USUAL_NAMES[0])
    for names in ([usual.casefold()] if usual else [], _USUAL_NAMES):
        found = [column for column in table.columns if column.casefold() in names]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"{table.path}: any of {listed(found)} could be the label. Name it with --label")
    lack = f"has no column {quote(usual)}" if usual else "has no column that is named like a label"
    raise InputError(f"{table.path} {lack}. Name the one that records clicks with --label. {table.describe_columns()}")


class LabelReader:
    """Reads one log's labels, which may be 0/1, -1/1, true/false or t/f."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._first_seen: dict[int, str] = {}

    def read(self, batch: TableRows) -> NDArray[np.bool_]:
        distinct = batch.single(self._name).dictionary_encode()
        spellings = pc.utf8_lower(pc.utf8_trim_whitespace(distinct.dictionary))
        meanings = parse_numbers(to_texts(spellings))
        for word, meaning in _WORDS.items():
            meanings[np.asarray(pc.equal(spellings, word))] = meaning
        labels = meanings[distinct.indices.to_numpy()]
        if (bad := np.flatnonzero(~np.isin(labels, (-1, 0, 1)))).size:
            row = int(bad[0])
            found = quote(text) if (text := distinct[row].as_py()) else "an empty cell"
            raise InputError(
                f"{batch.place(row)}: expected 0/1, -1/1, true/false or t/f in the label column "
                f"{quote(self._name)}, not {found}"
            )
        for label in (-1, 0):
            if (rows := np.flatnonzero(labels == label)).size:
                self._first_seen.setdefault(label, batch.place(int(rows[0])))
        if len(self._first_seen) == 2:  # Where both occur, -1 often means "not known yet".
            raise InputError(
                f"the label column {quote(self._name)} has both -1 ({self._first_seen[-1]}) and "
                f"0 ({self._first_seen[0]}). Use one of them for every row that was not clicked"
            )
        return np.asarray(labels == 1)
