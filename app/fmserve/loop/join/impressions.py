"""From some requests and all their events to impressions: which rows were shown, and which of those were clicked."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import quote
from fmserve.features.text.spellings import NULL_MARKERS
from fmserve.loop.join.events import NO_CANDIDATE
from fmserve.loop.join.ids import one_spelling
from fmserve.loop.join.predictions import Indices, Predictions, ranges
from fmserve.tables.arrow import TEXT, Array
from fmserve.tables.json_kernels import NULL
from fmserve.tables.nesting import FlatColumns

_NOWHERE, _SEVERAL = -1, -2  # In place of a row or an impression.
_NO_AD = 0  # The code of an ad that is not named.


class Events(NamedTuple):
    request: Indices  # An index into the Predictions, ascending.
    file: NDArray[np.int32]
    candidate: NDArray[np.int32]
    ad: Array
    is_shown: NDArray[np.bool_]
    clicked: NDArray[np.bool_]


class Impressions(NamedTuple):
    request: Indices
    position: Indices
    p_click: NDArray[np.float64]
    clicked: NDArray[np.bool_]
    ad: Array  # As its event or its request names it, or "".

    def take(self, kept: Indices) -> "Impressions":
        return Impressions._make(column.take(kept) for column in self)


@dataclass
class Findings:
    """What the events showed beside their impressions. It is added up over the whole join."""

    counts: Counter[str] = field(default_factory=Counter)
    ambiguous: Counter[bool] = field(default_factory=Counter)  # By whether the events are of shown ads.
    examples: dict[str, str] = field(default_factory=dict)  # A sentence about the first fault of each kind.
    positions: Counter[str] = field(default_factory=Counter)  # How many shown events gave 0, and how many a later one.
    # For each file of outcomes that are all clicks: how many of them other files show, and how many none does.
    shown_elsewhere: Counter[int] = field(default_factory=Counter)
    shown_nowhere_else: Counter[int] = field(default_factory=Counter)

    def add(self, later: "Findings") -> None:
        self.examples = later.examples | self.examples
        self.counts += later.counts
        self.ambiguous += later.ambiguous
        self.positions += later.positions
        self.shown_elsewhere += later.shown_elsewhere
        self.shown_nowhere_else += later.shown_nowhere_else


class ImpressionFinder:
    """Rows are numbered through all the requests, and each name of an ad has a code."""

    def __init__(self, requests: Predictions, events: Events, ad_field: str) -> None:
        """A request names an ad by its id in `ads`, or else in the field `ad_field`."""
        self._requests, self._events, self.findings = requests, events, Findings()
        self._scores, self._starts = requests.p_click
        self._request_of_row = np.repeat(np.arange(len(self._starts) - 1), np.diff(self._starts))
        asked = np.unique(events.request[np.asarray(pc.not_equal(events.ad, ""))])
        rows = ranges(self._starts[asked], self._starts[asked + 1])[1]
        names = pa.concat_arrays([pa.array([""], TEXT), events.ad, self._names_of(rows, ad_field)]).dictionary_encode()
        self._names, codes = names.dictionary, names.indices.to_numpy()[1:]
        self._ad = codes[: len(events.ad)].copy()
        self._ad_of_row = np.zeros(len(self._scores) + 2, np.int32)  # _NOWHERE and _SEVERAL index the last two.
        self._ad_of_row[rows] = codes[len(events.ad) :]
        self._row_of_ad = self._find_ads(self._request_of_row[rows], self._ad_of_row[rows], rows)
        is_marker = np.asarray(pc.is_in(self._names, pa.array(NULL_MARKERS, TEXT)))
        self._ad[is_marker[self._ad] & (self._row_of_ad == _NOWHERE)] = _NO_AD

    def find(self, has_only_clicks: NDArray[np.bool_]) -> Impressions:
        """`has_only_clicks` has an item for each file."""
        events, counts = self._events, self.findings.counts
        row_of_event = self._rows_of_events()
        is_placed = events.is_shown & (row_of_event >= 0)
        rows, impression_of_shown = np.unique(row_of_event[is_placed], return_inverse=True)
        ads = self._ad_of_row[rows]
        np.maximum.at(ads, impression_of_shown, self._ad[is_placed])
        impression_of_event = self._impressions_of_clicks(row_of_event, rows, ads)
        impression_of_event[events.is_shown] = row_of_event[events.is_shown]
        impression_of_event[is_placed] = impression_of_shown
        is_click = events.clicked & (impression_of_event >= 0)
        clicked = np.zeros(len(rows), bool)
        clicked[impression_of_event[is_click]] = True

        is_lost = impression_of_event == _NOWHERE
        counts["outcomes without a candidate"] += int((is_lost & events.is_shown).sum())
        counts["clicks without an impression"] += int((is_lost & ~events.is_shown).sum())
        clicks_apart = impression_of_event[is_click & ~events.is_shown]
        counts["repeated outcomes"] += (
            int(is_placed.sum()) - len(rows) + len(clicks_apart) - len(np.unique(clicks_apart))
        )
        self._note_ambiguous(np.flatnonzero(impression_of_event == _SEVERAL))
        self._note_positions()
        self._note_files_of_clicks(events.file[is_placed], impression_of_shown, has_only_clicks)
        requests, p_click = self._request_of_row[rows], self._scores.take(rows).numbers()
        return Impressions(requests, rows - self._starts[requests], p_click, clicked, self._names.take(ads))

    def _names_of(self, rows: Indices, ad_field: str) -> Array:
        if not len(rows):
            return pa.array([], TEXT)
        requests = self._request_of_row[rows]
        positions, (distinct, inverse) = rows - self._starts[requests], np.unique(requests, return_inverse=True)
        return first_given(
            self._requests.ad_ids(requests, positions),
            named_in(self._requests.candidates(requests, positions).columns, ad_field),
            named_in(self._requests.features(distinct)[0], ad_field).take(inverse),
        )

    def _find_ads(self, requests: Indices, ads: NDArray[np.int32], results: Indices) -> Indices:
        """For each event, the result that has its request and its ad. A catalog's ad is the same wherever it stands."""
        keys, wanted = requests * len(self._names) + ads, self._events.request * len(self._names) + self._ad
        return _look_up(keys, results, wanted, self._requests.has_ads[self._events.request] & (self._ad != _NO_AD))

    def _rows_of_events(self) -> Indices:
        """The row that each event names, going by its request alone."""
        events, has_ad = self._events, self._ad != _NO_AD
        first, count = self._starts[events.request], np.diff(self._starts)[events.request]
        names_its_ads = np.zeros(len(self._starts), bool)
        names_its_ads[self._request_of_row[self._ad_of_row[:-2] != _NO_AD]] = True
        rows = np.select(
            [
                events.candidate >= count,
                events.candidate != NO_CANDIDATE,
                has_ad & names_its_ads[events.request],
                count == 1,
                count > 1,
            ],
            [_NOWHERE, first + events.candidate, self._row_of_ad, first, _SEVERAL],
            _NOWHERE,
        )
        is_unscored = np.append(self._scores.kinds() == NULL, [False, False])
        rows[is_unscored[rows] | _differ(self._ad, self._ad_of_row[rows])] = _NOWHERE
        return rows

    def _impressions_of_clicks(self, row_of_event: Indices, rows: Indices, ads: NDArray[np.int32]) -> Indices:
        """For each event, the impression that fits all that it says."""
        events, impressions, requests = self._events, np.arange(len(rows)), self._request_of_row[rows]
        if events.is_shown.all():
            return np.full(len(row_of_event), _NOWHERE)
        by_position = _look_up(rows, impressions, row_of_event)
        by_position[_differ(self._ad, np.append(ads, _NO_AD)[by_position])] = _NOWHERE
        by_ad, is_unnamed = self._find_ads(requests, ads, impressions), ads == _NO_AD
        among_unnamed = _look_up(requests[is_unnamed], impressions[is_unnamed], events.request)
        return np.select(
            [events.candidate != NO_CANDIDATE, self._ad == _NO_AD, by_ad != _NOWHERE],
            [by_position, _look_up(requests, impressions, events.request), by_ad],
            among_unnamed,
        )

    def _note_ambiguous(self, indices: Indices) -> None:
        for is_shown in (True, False):
            if len(some := indices[self._events.is_shown[indices] == is_shown]):
                self.findings.ambiguous[is_shown] += len(some)
                name, rows = self._describe_request(some[0])
                fault = (
                    f"scored {rows:,} ads, and its outcome does not say which was shown"
                    if is_shown
                    else "showed several ads, and its click does not say on which"
                )
                self.findings.examples[f"ambiguous {is_shown}"] = (
                    f"the request {name} {fault}. Give it `candidate`, its position from 0, or `ad`, its id"
                )

    def _note_positions(self) -> None:
        candidates = np.where(self._events.is_shown, self._events.candidate, NO_CANDIDATE)
        self.findings.positions.update({"first": int((candidates == 0).sum()), "later": int((candidates > 0).sum())})
        if len(past := np.flatnonzero((candidates > 0) & (candidates == np.diff(self._starts)[self._events.request]))):
            name, rows = self._describe_request(past[0])
            self.findings.examples["past the end"] = f"the request {name} has the candidate {rows} of its {rows}"

    def _note_files_of_clicks(
        self, files: NDArray[np.int32], impressions: Indices, has_only_clicks: NDArray[np.bool_]
    ) -> None:
        is_from_clicks = has_only_clicks[files]
        is_shown_elsewhere = (
            np.isin(impressions, impressions[~is_from_clicks]) if is_from_clicks.any() else is_from_clicks
        )
        for counter, chosen in (
            (self.findings.shown_elsewhere, is_shown_elsewhere),
            (self.findings.shown_nowhere_else, ~is_shown_elsewhere),
        ):
            numbers, counts = np.unique(files[is_from_clicks & chosen], return_counts=True)
            counter.update(dict(zip(numbers.tolist(), counts.tolist(), strict=True)))

    def _describe_request(self, event: int) -> tuple[str, int]:
        """The id of an event's request, and its number of rows."""
        request = self._events.request[event]
        name = self._requests.lines["id"].take(slice(request, request + 1)).texts()[0].as_py()
        return quote(name), int(self._starts[request + 1] - self._starts[request])


def named_in(columns: FlatColumns, name: str) -> Array:
    """Each row's one value of a field, as an id, or ""."""
    cells = columns.column(name)
    if cells.type != TEXT:
        cells = pc.if_else(pc.equal(pc.list_value_length(cells), 1), pc.binary_join(cells, pa.scalar("", TEXT)), "")
    return one_spelling(cells)


def first_given(texts: Array, *fallbacks: Array) -> Array:
    for fallback in fallbacks:
        texts = pc.if_else(pc.equal(texts, ""), fallback, texts)
    return texts


def _differ(ads: NDArray[np.int32], others: NDArray[np.int32]) -> NDArray[np.bool_]:
    return np.asarray((ads != others) & (ads != _NO_AD) & (others != _NO_AD))


def _look_up(
    keys: Indices, results: Indices, wanted: Indices, takes_first: NDArray[np.bool_] | bool = False
) -> Indices:
    """The result of each wanted key, or _NOWHERE, or _SEVERAL."""
    order = np.argsort(keys, kind="stable")
    first, end = np.searchsorted(keys[order], wanted), np.searchsorted(keys[order], wanted, "right")
    found = np.append(results[order], _NOWHERE)[first]
    return np.select([end == first, (end == first + 1) | takes_first], [_NOWHERE, found], _SEVERAL)
