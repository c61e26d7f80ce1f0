"""A look at the first cells of a column, for signs that it was not meant as plain categories."""

import shlex
import sys

import numpy as np
import pyarrow.compute as pc

from fmserve.click_logs.outcome_reader import looks_like_weight
from fmserve.errors import InputError, faults_in, quote
from fmserve.features.text.bracketed_lists import items_in_brackets
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import parse_numbers
from fmserve.tables import TableRows
from fmserve.tables.arrow import flatten
from fmserve.tables.table import DEFAULT_SEPARATOR
from fmserve.training.checks import left_out

_SAMPLE_CELLS = 1000
_SEPARATORS = "|;,"


class ColumnKindCheck:
    def __init__(self, name: str, is_warm_start: bool, is_joined: bool) -> None:
        """A warm start goes on without a new column of fractions, as its model has done so far.

        In a joined log callers choose the names, and none of them may stop the training by looking like a weight.
        """
        self.name, self._is_warm_start, self._is_joined = name, is_warm_start, is_joined
        self.why_left_out: str | None = None
        self._cells: list[str] = []

    def read(self, batch: TableRows) -> None:
        """Raises as soon as it has seen enough, and not after the whole of a long log."""
        if len(self._cells) < _SAMPLE_CELLS:
            cells, _ = flatten(batch.column(self.name))
            sample = cells.filter(pc.not_equal(cells, ""))[: _SAMPLE_CELLS - len(self._cells)]
            self._cells += map(sys.intern, sample.to_pylist())  # A long cell that repeats is kept once.
            if len(self._cells) == _SAMPLE_CELLS:
                with faults_in(batch.path):
                    self._refuse_numbers()

    def finish(self) -> str | None:
        """A note for the user, if the column is left out or its cells look like lists."""
        self._refuse_numbers()
        if self.why_left_out == left_out.LIKE_WEIGHT:
            return f"Column {quote(self.name)} looks like a weight. To learn from it, use `train --trust`."
        if self.why_left_out:
            return f"Column {quote(self.name)} holds fractions. To learn from it, use `train --numeric`."
        distinct = set(self._cells)
        bracketed = [cell for cell in distinct if items_in_brackets(cell)]
        if 2 * len(bracketed) >= len(distinct) > 0 and not self._is_joined:
            return self._advise_list(min(bracketed), DEFAULT_SEPARATOR)
        for separator in _SEPARATORS:
            joined = [cell for cell in distinct if separator in cell]
            items = {item for cell in distinct for item in cell.split(separator)}
            if 4 * len(joined) >= len(distinct) > len(items):
                return self._advise_list(min(joined), separator)
        return None

    def _advise_list(self, example: str, separator: str) -> str:
        option = self.name if separator == DEFAULT_SEPARATOR else f"{self.name}:{separator}"
        return (
            f"Column {quote(self.name)} has cells such as {quote(example)}, each taken as one value. "
            f"If they are lists, give --list {shlex.quote(option)}."
        )

    def _refuse_numbers(self) -> None:
        name, distinct = quote(self.name), list(dict.fromkeys(self._cells))
        if looks_like_weight(self.name) and len(distinct) > 1 and np.all(parse_numbers(Texts.of(distinct)) >= 0):
            if self._is_joined:
                self.why_left_out = left_out.LIKE_WEIGHT
                return
            raise InputError(
                f"column {name} may say how much each row counts. If so, name it in --weight, or in --impressions if "
                "the label is a number of clicks. If not, name it in --numeric, --trust or --ignore"
            )
        self.why_left_out = left_out.by_first_cells(self._cells)
        if self.why_left_out and not self._is_warm_start:
            example = quote(next(filter(left_out.FRACTION.fullmatch, distinct)))
            raise InputError(
                f"column {name} is mostly distinct fractions, such as {example}, which mean nothing as categories. "
                "Name it in --numeric, or in --ignore"
            )
