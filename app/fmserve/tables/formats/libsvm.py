"""Lines of `label feature:x ...`, or libffm's `label field:feature:x ...`.

The label may be absent or `label:weight`, and ` #` starts a comment.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.features.limits import MAX_X
from fmserve.features.text.libsvm import split_libsvm
from fmserve.features.text.values import parse_numbers
from fmserve.files import Progress, blocks, blocks_of_lines, opened
from fmserve.tables.arrow import TEXT, Array, from_texts, to_texts
from fmserve.tables.rows import LibsvmPairs, TableRows
from fmserve.tables.table import Table

_ROW = re.compile(r"\s*([^\s:,;|]+\s+)?[^\s:,;|]+:[-+.\d][-+.\deE:]*(\s+[^\s:]+:\S+)*\s*(\s#.*)?")
_ROW_WITH_COMMAS = re.compile(r"\s*[-+.\d]+(, ?\d+:[-+.\deE]+)+\s*")  # xLearn takes these.
_COMMENT_OR_BARE_LABEL = re.compile(r"\s*(#.*|[-+]?[01](\.0*)?\s*(#.*)?)")
_LABELS = r"[-+]?[01](\.0*)?"
_FIELD_AND_FEATURE = r"(^|\s)(\d{1,9}):(\d+):"
# The two halves of a first word that has a colon, and the feature after it.
_FIRST_PAIR = re.compile(r"\n[ \t]*([^\s:#,]+):(\S*)[ \t]*([^\s:]*)")


def looks_like_libsvm(lines: Iterable[str]) -> bool:
    telling = _first_telling(lines)
    return bool(_ROW.fullmatch(telling) or _ROW_WITH_COMMAS.fullmatch(telling))


def _first_telling(lines: Iterable[str]) -> str:
    return next((line for line in lines if not _COMMENT_OR_BARE_LABEL.fullmatch(line)), "")


class LibsvmTable(Table):
    columns = ("label",)
    has_pairs = True

    def __init__(self, path: Path, lines: Iterable[str]) -> None:
        """`lines` are the first of the file."""
        self.path, self.files = path, (path,)
        self._expects_labels = False
        self._has_fields = re.search(_FIELD_AND_FEATURE, _first_telling(lines).partition("#")[0]) is not None

    def expect_labels(self) -> None:
        self._expects_labels = True

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        has_weights = not self._has_fields and self._has_weights()
        for lines in blocks_of_lines(self.files[0], progress):
            gaps = "\v\f," if _ROW_WITH_COMMAS.fullmatch(_first_telling(lines.values())) else "\v\f"
            text = pa.array(list(lines.values()), TEXT)
            data = to_texts(text).data.tobytes()
            for gap in filter(lambda gap: gap.encode() in data, gaps):
                text = pc.replace_substring(text, gap, " ")
            text = pc.ascii_trim_whitespace(text)
            if b"#" in data:
                text = pc.replace_substring_regex(text, r"(^|\s+)#.*", "")
            if b"qid:" in data:  # A ranking task's group, which is no feature.
                text = pc.replace_substring_regex(text, r"^(\S+)\s+qid:\S+", r"\1")
            kept = np.asarray(pc.binary_length(text)) > 0
            if kept.any():
                yield self._parse(text.filter(kept), np.fromiter(lines, np.int64)[kept], has_weights)

    def _has_weights(self) -> bool:
        """Whether a first word such as `1:2` is XGBoost's `label:weight`, and not a pair in a row without a label."""
        labels, is_weighted, is_certain = set(), False, False
        with opened(self.files[0]) as stream:
            for _, block in blocks(stream):
                for label, weight, following in set(_FIRST_PAIR.findall("\n" + block)):
                    if not re.fullmatch(_LABELS, label):
                        return False
                    labels.add(label)
                    is_weighted |= not re.fullmatch(r"1(\.0*)?", weight)
                    # No feature has a sign or a point, and a row's features rise.
                    is_certain |= label not in ("0", "1") or following in ("0", label, "qid")
        if is_certain or (is_weighted and self._expects_labels):
            return True
        if is_weighted and len(labels) > 1:
            raise InputError(
                f"{self.path}: rows start with `0:…` or `1:…`, which may be `label:weight` or a first feature. "
                "Start each row with a plain label, such as 0"
            )
        return False

    def _parse(self, text: Array, numbers: NDArray[np.int64], has_weights: bool) -> TableRows:
        weights = None
        if has_weights:
            written = pc.extract_regex(text, r"^[^\s:]+:(?P<weight>\S*)").flatten()[0].fill_null("1")
            weights, text = parse_numbers(to_texts(written)), pc.replace_substring_regex(text, r"^([^\s:]+):\S*", r"\1")
            if (bad := np.flatnonzero(~(weights >= 0))).size:
                cause = f"expected a weight of 0 or more after the label, not {quote(written[bad[0]].as_py())}"
                raise InputError(f"{self.path}, line {numbers[bad[0]]}: {cause}")
        if self._has_fields:  # Each `field:feature` is split off as one word, and then in two.
            text = pc.replace_substring_regex(text, _FIELD_AND_FEATURE, r"\1\2/\3:")
        rows = split_libsvm(to_texts(text))
        labels, pairs = from_texts(rows.labels), LibsvmPairs(from_texts(rows.features), rows.x, rows.starts, weights)
        batch = TableRows(self.path, numbers, {"label": labels}.__getitem__, pairs)
        if self._has_fields:
            return _with_fields(batch, pairs)
        if (bad := np.flatnonzero(~(np.abs(rows.x) <= MAX_X))).size:
            word, place = rows.words.at(int(bad[0])), batch.place_of_value(int(bad[0]), rows.starts)
            if word.count(":") != 1:
                cause = "expected `feature:x`"
            else:
                cause = f"expected `feature:x`, in which x is a number within ±{MAX_X:,.0f}"
            raise InputError(f"{place}: {cause}, not {quote(word)}")
        return batch


def _with_fields(batch: TableRows, pairs: LibsvmPairs) -> TableRows:
    halves = pc.extract_regex(pairs.features, r"^(?P<field>\d{1,9})/(?P<feature>\d+)$")
    if (bad := np.flatnonzero(np.asarray(halves.is_null()) | ~(np.abs(pairs.x) <= MAX_X))).size:
        raise InputError(
            f"{batch.place_of_value(int(bad[0]), pairs.starts)}: expected `field:feature:x`, as in the first row, "
            f"in which x is a number within ±{MAX_X:,.0f}"
        )
    fields, features = halves.flatten()
    return dataclasses.replace(batch, pairs=pairs._replace(features=features, fields=np.asarray(fields.cast("int64"))))
