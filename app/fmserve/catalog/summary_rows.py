"""Rows of a saved sheet that are not ads: totals, subtotals and averages. A total wins every auction by value.

No one sign is enough, since an ad may be called Total, may have no targeting, or may happen to bid what two others do.
"""

import math
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.ad_records import AdRecord, values_in
from fmserve.errors import InputError, quote
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import parse_numbers

# As spreadsheets label such rows, in their commonest languages.
_WORDS = (
    "totals?|totale|totaal|subtotal|sum|summe|somme|suma|soma|average|avg|mean|gesamt|gesamtergebnis|ergebnis|"
    "合计|总计|小计|合計|総計|總計|小計|합계|총계|Итого|Итог"
)
_ANYWHERE = re.compile(_WORDS.encode())
_WHOLE_LABEL = re.compile(rf"\W*(grand |sub[- ])?({_WORDS})( general| général| geral)?\W*", re.IGNORECASE)
_PART_OF_LABEL = re.compile(rf"(.* )?({_WORDS})([ :].*)?", re.IGNORECASE)
_LEAST_ADS_WITHOUT_LABEL = 4


def refuse_summary_rows(
    ids: Texts, bids: NDArray[np.float64], record: Callable[[int], AdRecord], place: Callable[[int], str]
) -> None:
    labelled = _labelled(ids)
    of_ads = bids.copy()
    of_ads[labelled if len(bids) else []] = 0
    sums = np.append(0, of_ads.cumsum())  # Of the ads before each row.

    def adds_up(row: int, start: int, end: int, least: int) -> bool:
        """Whether its bid is the sum of the other rows in a range, to within the rounding of a sheet."""
        if not len(bids) or not bids[row] or end - start - (start <= row < end) < least:
            return False
        total = sums[end] - sums[start] - (of_ads[row] if start <= row < end else 0)
        return math.isclose(bids[row], total, rel_tol=1e-9, abs_tol=0.005 if total > 1 else 0)

    def refuse(row: int) -> InputError:
        return InputError(
            f"{place(row)}: {quote(ids.at(row))} looks like a sheet's summary row, and not like an ad. "
            "Delete the row, or if it is an ad, fill in its other columns or give it another id"
        )

    for row, before, after in zip(labelled, [-1, *labelled], [*labelled[1:], ids.count], strict=False):
        is_blank = _is_blank(record(row), record(row - 1 if row else ids.count - 1), ids.at(row))
        ranges = (0, ids.count), (before + 1, row), (row + 1, after)
        is_sum = any(adds_up(row, start, end, 1 if is_blank else 2) for start, end in ranges)
        is_whole_label = bool(_WHOLE_LABEL.fullmatch(ids.at(row)))
        if is_whole_label + is_blank + is_sum >= 2:
            raise refuse(row)
    for row, beside in ((0, 1), (ids.count - 1, ids.count - 2)) if ids.count else ():
        if adds_up(row, 0, ids.count, _LEAST_ADS_WITHOUT_LABEL) and _is_blank(record(row), record(beside), ids.at(row)):
            raise refuse(row)


def _labelled(ids: Texts) -> list[int]:
    """The rows whose ids hold one of the words. Most ids are never made into strings."""
    starts = [match.start() for match in _ANYWHERE.finditer(ids.data.tobytes().lower())]
    rows = np.unique(np.searchsorted(ids.offsets, starts, "right") - 1).tolist()
    return [row for row, label in zip(rows, ids.some(rows), strict=True) if _PART_OF_LABEL.fullmatch(label)]


def _is_blank(record: AdRecord, neighbour: AdRecord, label: str) -> bool:
    """Whether it has only its label and numbers, and lacks a value that the row beside it has."""
    others = Texts.of(value for cell in record.values() for value in values_in(cell) if value not in (label, "-"))
    lacks = any(values_in(cell) and values_in(record.get(name, "")) in ([], ["-"]) for name, cell in neighbour.items())
    return lacks and bool(np.isfinite(parse_numbers(others)).all())
