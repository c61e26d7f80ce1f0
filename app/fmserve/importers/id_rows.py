"""The rows that a PyTorch model was given, as CSV: an id, a list of ids or a number for each field."""

import csv
import re
from collections.abc import Iterator, Sequence

from fmserve.errors import InputError, listed
from fmserve.importers.id_fields import IdField
from fmserve.importers.trainer_rows import TrainerRow, number, whole


class IdRows:
    """Reads one file. Columns go by a header that names every field, or else in order unless it `needs_names`."""

    def __init__(self, fields: Sequence[IdField], needs_names: bool) -> None:
        self._fields, self._needs_names = fields, needs_names
        self._separator = ""
        self._columns: Sequence[int] = range(len(fields))
        self._width = len(fields)

    def parse(self, line: str) -> TrainerRow | None:
        """None for the header."""
        is_first = not self._separator
        self._separator = self._separator or max(",;\t", key=line.count)
        try:
            cells = [
                cell.strip() for cell in next(csv.reader([line], delimiter=self._separator, skipinitialspace=True))
            ]
        except csv.Error as error:
            raise InputError(str(error)) from None
        if is_first and (self._needs_names or not any(re.match(r"[-+.]?\d", cell) for cell in cells)):
            self._read_header(cells)
            return None
        if len(cells) < self._width or any(cells[self._width :]):
            expected = "the header has" if self._needs_names else "--field-sizes gives"
            raise InputError(f"found {len(cells)} ids, and {expected} {self._width} fields")
        placed = zip(self._fields, self._columns, strict=True)
        return [pair for field, column in placed for pair in self._pairs(field, cells[column])]

    def _read_header(self, cells: list[str]) -> None:
        # A name in its own letter case wins over the same in another.
        columns = {cell.casefold(): index for index, cell in enumerate(cells)}
        columns |= {cell: index for index, cell in enumerate(cells)}
        found = {field.name: columns.get(field.name, columns.get(field.name.casefold())) for field in self._fields}
        if not (absent := [name for name, column in found.items() if column is None]):
            self._columns = [column for column in found.values() if column is not None]
            self._width = max(index for index, cell in enumerate(cells) if cell) + 1
        elif self._needs_names or len(cells) < self._width:
            raise InputError(f"expected a header that names every field, and {listed(cells)} lacks {listed(absent)}")

    def _pairs(self, field: IdField, cell: str) -> Iterator[tuple[str, float]]:
        if field.is_number:
            yield field.name, number(cell)
            return
        for word in re.findall(r"[^\s|,\[\]]+", cell) if field.is_list else [cell]:
            value = number(word)  # `numpy.savetxt` writes ids as floats.
            id_ = whole(str(int(value)) if value.is_integer() else word)
            if id_ >= field.size:
                source = "its table" if self._needs_names else "--field-sizes"
                raise InputError(f"{field.name} has the id {id_}, and {source} gives it ids from 0 to {field.size - 1}")
            yield f"{field.name}={id_}", 1.0
