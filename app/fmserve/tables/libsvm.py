"""Lines of `label feature:x feature:x ...`. The label may be absent, and ` #` starts a comment."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.features.libsvm import split_libsvm
from fmserve.features.limits import MAX_X
from fmserve.files import Progress, blocks_of_lines
from fmserve.tables.arrow import TEXT, Array, from_texts, to_texts
from fmserve.tables.rows import Pairs, TableRows
from fmserve.tables.table import Table

_ROW = re.compile(r"\s*([^\s:,;|]+\s+)?[^\s:,;|]+:[-+.\d][-+.\deE:]*(\s+[^\s:]+:\S+)*\s*(\s#.*)?")


def looks_like_libsvm(line: str) -> bool:
    return _ROW.fullmatch(line) is not None


class LibsvmTable(Table):
    columns = ("label",)
    has_pairs = True

    def __init__(self, path: Path) -> None:
        self.path = path

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        for lines in blocks_of_lines(self.path, progress):
            spaced = [line.replace("\v", " ").replace("\f", " ") for line in lines.values()]
            text = pc.ascii_trim_whitespace(pa.array(spaced, TEXT))
            if pc.any(pc.match_substring(text, "#")).as_py():
                text = pc.replace_substring_regex(text, r"(^|\s+)#.*", "")
            kept = np.asarray(pc.binary_length(text)) > 0
            if kept.any():
                yield self._parse(text.filter(kept), np.fromiter(lines, np.int64)[kept])

    def _parse(self, text: Array, numbers: NDArray[np.int64]) -> TableRows:
        rows = split_libsvm(to_texts(text))
        labels, pairs = from_texts(rows.labels), Pairs(from_texts(rows.features), rows.x, rows.starts)
        batch = TableRows(self.path, numbers, {"label": labels}.__getitem__, pairs)
        if (bad := np.flatnonzero(~(np.abs(rows.x) <= MAX_X))).size:
            word, place = rows.words.at(int(bad[0])), batch.place_of_value(int(bad[0]), rows.starts)
            if word.count(":") != 1:
                cause = "expected `feature:x` (libffm's `field:feature:x` is not read)"
            else:
                cause = f"expected `feature:x`, in which x is a number within ±{MAX_X:,.0f}"
            raise InputError(f"{place}: {cause}, not {quote(word)}")
        return batch
