"""Lines of `label feature:x feature:x ...`. The label may be absent, and ` #` starts a comment."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.features.limits import MAX_X
from fmserve.features.values import parse_numbers
from fmserve.tables.arrow import TEXT, Array, flatten, to_texts
from fmserve.tables.rows import Pairs, TableRows, quote
from fmserve.tables.source import blocks_of_lines
from fmserve.tables.table import Progress, Table

_ROW = re.compile(r"\s*([^\s:,;|]+\s+)?[^\s:,;|]+:[-+.\d][-+.\deE:]*(\s+[^\s:]+:\S+)*\s*(\s#.*)?")


def looks_like_libsvm(line: str) -> bool:
    return _ROW.fullmatch(line) is not None


class LibsvmTable(Table):
    columns = ("label",)
    has_pairs = True

    def __init__(self, path: Path) -> None:
        self.path = path

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        for numbers, lines in blocks_of_lines(self.path, progress):
            text = pc.ascii_trim_whitespace(pa.array(lines, TEXT))
            if pc.any(pc.match_substring(text, "#")).as_py():
                text = pc.replace_substring_regex(text, r"(^|\s+)#.*", "")
            kept = np.asarray(pc.binary_length(text)) > 0
            if kept.any():
                yield self._parse(text.filter(kept), np.array(numbers, np.int64)[kept])

    def _parse(self, text: Array, numbers: NDArray[np.int64]) -> TableRows:
        words, starts = flatten(pc.ascii_split_whitespace(text))
        assert starts is not None
        firsts = words.take(starts[:-1])
        has_label = ~np.asarray(pc.match_substring(firsts, ":"))
        is_pair = np.ones(len(words), bool)
        is_pair[starts[:-1][has_label]] = False
        words, starts = words.filter(is_pair), starts - np.concatenate([[0], np.cumsum(has_label)])

        def fault(index: int, cause: str) -> InputError:
            line = numbers[np.searchsorted(starts, index, "right") - 1]
            return InputError(f"{self.path}, line {line}: {cause}, not {quote(words[index].as_py())}")

        halves, bounds = flatten(pc.split_pattern(words, ":"))
        assert bounds is not None
        if (bad := np.flatnonzero(np.diff(bounds) != 2)).size:
            raise fault(int(bad[0]), "expected `feature:x` (libffm's `field:feature:x` is not read)")
        x = parse_numbers(to_texts(halves.take(bounds[:-1] + 1)))
        if (bad := np.flatnonzero(~(np.abs(x) <= MAX_X))).size:
            raise fault(int(bad[0]), f"expected `feature:x`, in which x is a number within ±{MAX_X:,.0f}")
        labels = pc.if_else(has_label, firsts, pa.scalar("", TEXT))
        return TableRows(self.path, numbers, {"label": labels}.__getitem__, Pairs(halves.take(bounds[:-1]), x, starts))
