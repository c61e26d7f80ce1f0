"""Ads as a user gave them, a column at a time. Each distinct text of a column is held, and worked on, only once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.ad_records import AdRecord
from fmserve.errors import InputError, quote
from fmserve.features.text.bracketed_lists import items_in_brackets
from fmserve.features.text.spellings import plain_text
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import parse_numbers
from fmserve.kernels.hash_table import ABSENT

AdLocator = Callable[[int], str]  # Says where an ad came from, for messages.
Separators = Mapping[str, str]  # For each column whose cells hold several values, what stands between them.


class Column(NamedTuple):
    """Item i gives `values[codes[i]]` to the ad `ads[i]`, in the order of the ads.

    An ad without an item does not name the column. One whose item is the empty text leaves it empty, unless
    the item has the code `empty_string`: that is a "" from JSON or Parquet, which is a value to a hashed model.
    """

    values: Texts
    codes: NDArray[np.int32]
    ads: NDArray[np.int32]
    is_list: bool = False
    empty_string: int = ABSENT

    @classmethod
    def of_cells(cls, cells: Mapping[int, str | list[str]]) -> Self:
        """From the cell of each ad that has one."""
        lists: list[Sequence[str | None]] = [
            [cell] if isinstance(cell, str) else cell or [None] for cell in cells.values()
        ]
        codes: dict[str | None, int] = {}
        items = np.array([codes.setdefault(value, len(codes)) for values in lists for value in values], np.int32)
        ads = np.repeat(np.fromiter(cells, np.int32), np.fromiter(map(len, lists), np.int64))
        is_list = any(cell and isinstance(cell, list) for cell in cells.values())
        return cls(Texts.of(value or "" for value in codes), items, ads, is_list, codes.get("", ABSENT))

    def as_given(self) -> "Column":
        """What models read, so that an ad scores as it does in a request. A cell of only spaces is left empty."""
        is_value = np.diff(self.values.offsets) > 0
        for code in np.flatnonzero(_may_be_padded(self.values) & is_value).tolist():
            is_value[code] = bool(plain_text(self.values.at(code)))
        return self._with_only(is_value | (np.arange(len(is_value)) == self.empty_string))

    def cleaned(self, separator: str | None) -> "Column":
        """With its cells split at the separator, each value as plain text, and no empty item."""
        if separator is None and not (self.values.data.max(initial=0) > 127 or _may_be_padded(self.values).any()):
            column = self
        else:
            cells = self.values.some(range(self.values.count))
            pieces = Column.of_cells({code: _values_in_cell(cell, separator) for code, cell in enumerate(cells)})
            firsts = np.searchsorted(pieces.ads, np.arange(len(cells) + 1))
            items, starts = spans(firsts[self.codes], firsts[self.codes + 1])
            ads = np.repeat(self.ads, np.diff(starts))
            column = Column(pieces.values, pieces.codes[items], ads, self.is_list or separator is not None)
        return column._with_only(np.diff(column.values.offsets) > 0)

    def _with_only(self, is_value: NDArray[np.bool_]) -> "Column":
        if is_value.all():
            return self
        kept = is_value[self.codes]
        return self._replace(codes=self.codes[kept], ads=self.ads[kept])


@dataclass(frozen=True)
class AdColumns:
    columns: Mapping[str, Column]
    count: int
    place: AdLocator
    id_column: str
    bid_column: str | None = None
    separators: Separators = field(default_factory=dict)
    has_header: bool = False  # If not, a column in which no ad has a value may have been left out.
    demo: bool = False

    def checked(self) -> Self:
        """Refuses options that cannot hold, and a row that is no ad."""
        for name, separator in self.separators.items():
            if name in (self.id_column, self.bid_column):
                raise InputError(f"{quote(name)} cannot be a list: an ad has one id and one bid")
            if not separator:
                raise InputError(f"the list {quote(name)} needs a separator, such as |")
        ids = self.ids()
        for ad in np.flatnonzero(_may_be_padded(ids)).tolist():
            if (text := ids.at(ad)) != text.strip(" \t\N{NO-BREAK SPACE}"):
                raise InputError(
                    f"{self.place(ad)}: the id {quote(text)} has spaces around it, so an edit or `exclude` would miss "
                    "the ad. Take them away"
                )
        self._refuse_totals(ids)
        return self

    def single(self, name: str) -> Column:
        """A column in which each ad must have one item."""
        column = self.columns.get(name) or Column.of_cells({})
        if not np.array_equal(column.ads, np.arange(self.count, dtype=np.int32)):
            wrong = np.flatnonzero(np.bincount(column.ads, minlength=self.count) != 1)
            raise InputError(f"{self.place(int(wrong[0]))} needs one value for {quote(name)}")
        return column

    def ids(self) -> Texts:
        values, codes, *_ = self.single(self.id_column)
        if np.array_equal(codes, np.arange(values.count)):
            return values
        places, offsets = spans(values.offsets[codes], values.offsets[codes + 1])
        return Texts(values.data[places], offsets)

    def records(self) -> list[AdRecord]:
        records: list[AdRecord] = [{} for _ in range(self.count)]
        for name, (values, codes, ads, is_list, empty_string) in self.columns.items():
            texts, cells = values.some(range(values.count)), defaultdict[int, list[str]](list)
            for ad, code in zip(ads.tolist(), codes.tolist(), strict=True):
                cells[ad] += [texts[code]] if texts[code] or code == empty_string else []
            for ad, cell in cells.items():
                records[ad][name] = cell if is_list or not cell else cell[0]
        return records

    def _refuse_totals(self, ids: Texts) -> None:
        """A report's total would win every auction by value. It holds the sum of a column's smaller numbers.

        A few ads' numbers can add up by chance, so the row must also be called a total, or have a blank cell.
        """
        is_called_total = np.zeros(self.count, bool)
        if b"total" in ids.data.tobytes().lower():
            is_called_total[:] = ["total" in text.lower() for text in ids.some(range(self.count))]
        for name, column in self.columns.items():
            if name == self.id_column or not ((numbers := parse_numbers(column.values)) > 0).any():
                continue
            numbers = numbers[column.codes]
            item = np.nanargmax(numbers)
            row, parts = int(column.ads[item]), numbers[(numbers < numbers[item]) & ~is_called_total[column.ads]]
            if len(parts) < max(self.count / 3, 2) or not np.isclose(parts.sum(), numbers[item], 1e-3, 0):
                continue
            cells = ("".join(other.values.some(other.codes[other.ads == row])) for other in self.columns.values())
            if is_called_total[row] or (np.count_nonzero(parts) > 2 and not all(cell.strip(" -") for cell in cells)):
                raise InputError(
                    f"{self.place(row)}: {quote(ids.at(row))} looks like a report's total, and not like an ad: its "
                    f"{quote(name)} is the sum of the other rows'. Delete such rows"
                )


def columns_of_records(records: Iterable[AdRecord]) -> dict[str, Column]:
    cells: dict[str, dict[int, str | list[str]]] = defaultdict(dict)
    for ad, record in enumerate(records):
        for name, cell in record.items():
            cells[name][ad] = cell
    return {name: Column.of_cells(of_ads) for name, of_ads in cells.items()}


def spans(starts: NDArray[np.integer], ends: NDArray[np.integer]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The indices in each of these spans, one span after another, and where each span's start among those."""
    offsets = np.append(0, (ends - starts).cumsum())
    return np.repeat(starts - offsets[:-1], ends - starts) + np.arange(offsets[-1]), offsets


def _values_in_cell(cell: str, separator: str | None) -> list[str]:
    if separator is None:
        return [plain_text(cell)]
    items = items_in_brackets(cell)
    return [plain_text(piece) for item in ([cell] if items is None else items) for piece in item.split(separator)]


def _may_be_padded(texts: Texts) -> NDArray[np.bool_]:
    """Whether each starts or ends with a byte of a space, a tab or a no-break space."""
    is_space, data = np.isin(np.arange(256), list(b" \t\xc2\xa0")), np.append(texts.data, np.uint8(0))
    return np.asarray(is_space[data[texts.offsets[:-1]]] | is_space[data[texts.offsets[1:] - 1]])
