"""Many lines of the prediction log at once, as columns. `prediction_files.py` says what a line holds."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.loop.join.ids import one_spelling
from fmserve.tables.arrow import TEXT, Array, to_texts
from fmserve.tables.json_kernels import LIST, OBJECT
from fmserve.tables.json_values import JsonValues, MalformedJsonError
from fmserve.tables.nesting import FlatColumns

Indices = NDArray[np.int64]


class LoggedCatalog:
    """The ads of one version of the catalog, as far as the log's files have given them."""

    def __init__(self) -> None:
        self.fields: dict[str, bytes] = {}  # Each ad's JSON object, by its id's one spelling.
        self.bid_field = ""


class AdFields(NamedTuple):
    columns: FlatColumns
    digests: NDArray[np.int64]  # Equal for candidates that were sent alike, and 0 where there was none.
    is_pairs: NDArray[np.bool_]  # Sent as [feature, x] pairs, which have no columns.


class Objects:
    """Some JSON objects, by key."""

    def __init__(self, objects: JsonValues) -> None:
        self._objects = objects
        self._members = {key: (values, parents) for key, values, parents in objects.members()}

    def __getitem__(self, key: str) -> JsonValues:
        """A value for each object."""
        values, parents = self._members.get(key) or (self._objects.take(slice(0)), np.empty(0, np.int32))
        return values if len(values) == len(self._objects) else values.placed(parents, len(self._objects))


class Predictions:
    """A request has one or more *rows*: its candidates, its ads, or else its features alone."""

    def __init__(self, lines: JsonValues, model: str) -> None:
        self.lines = Objects(lines)
        entries, offsets = self.lines["scores"].items()
        self._entries, self._count = Objects(entries), len(lines)
        self.models = self._entries["model"].texts()  # Of all the lines, each of which may have several.
        of_model = np.flatnonzero(pc.equal(self.models, model))
        # The lines that this model scored. Any of them may name it twice.
        self.scored, first = np.unique(np.searchsorted(offsets, of_model, "right") - 1, return_index=True)
        self._entry_of_line = of_model[first]

    def of_scores(self, key: str) -> JsonValues:
        """For each line, a value of the model's scores."""
        return self._entries[key].take(self._entry_of_line).placed(self.scored, self._count)

    @cached_property
    def times(self) -> NDArray[np.int64]:
        """Of the lines that the model scored, in microseconds."""
        seconds = self.lines["time"].take(self.scored).numbers()
        if not (np.abs(seconds) < 1e11).all():
            raise MalformedJsonError
        return np.round(seconds * 1e6).astype(np.int64)

    def weights(self) -> NDArray[np.float32]:
        """Of the lines that the model scored: how many requests each stands for, under `--log-share`."""
        shares = self.lines["log_share"].take(self.scored).numbers()
        return (1 / np.where(shares > 0, shares, 1)).astype(np.float32)

    def contents(self) -> NDArray[np.int64]:
        """Of the lines that the model scored. They are equal where the same was asked."""
        features, candidates, ads = (self.lines[key].take(self.scored) for key in ("features", "candidates", "ads"))
        return features.digests() + 3 * candidates.digests() + 5 * ads.digests()

    @cached_property
    def p_click(self) -> tuple[JsonValues, Indices]:
        """The score of every row, and where each request's rows start."""
        return self.of_scores("p_click").items()

    @cached_property
    def has_ads(self) -> NDArray[np.bool_]:
        return np.asarray(self.lines["ads"].kinds() == LIST)

    def ad_ids(self, requests: Indices, positions: Indices) -> Array:
        """The catalog's id for each of these rows, or "" if its request has no `ads`."""
        return one_spelling(_items_at(self._ads, requests, positions).texts())

    def features(self, requests: Indices) -> tuple[FlatColumns, NDArray[np.bool_]]:
        """Also gives which of the requests sent them as pairs."""
        columns, features = FlatColumns(len(requests), np.inf), self.lines["features"].take(requests)
        columns.add_objects(features)
        return columns, features.kinds() == LIST

    def candidates(self, requests: Indices, positions: Indices) -> AdFields:
        """The fields of these rows, which are in order, from candidates that were sent as rows or as columns."""
        columns, objects = FlatColumns(len(requests), np.inf), _items_at(self._candidate_rows, requests, positions)
        columns.add_objects(objects)
        digests = np.where(objects.kinds() == OBJECT, objects.digests(), 0)
        starts = np.searchsorted(requests, np.arange(self._count + 1))
        for key, lists, owners in self.lines["candidates"].members():
            owner_of_row, rows = ranges(starts[owners], starts[owners + 1])
            cells = _items_at(lists.items(), owner_of_row, positions[rows])
            columns.add(key, cells, rows)
            digests[rows] = 31 * digests[rows] + cells.digests()
        return AdFields(columns, digests, objects.kinds() == LIST)

    def add_catalog_fields(
        self, columns: FlatColumns, requests: Indices, ads: Array, catalogs: Mapping[str, LoggedCatalog]
    ) -> Array:
        """Add the fields of those rows that are a catalog's ads. Returns the name of each row's bid, or ""."""
        versions = self.lines["catalog"].take(requests).texts().dictionary_encode()
        if len(rows := np.flatnonzero(self.has_ads[requests])):
            keys = pc.binary_join_element_wise(versions.dictionary_decode(), ads, pa.scalar(" ", TEXT))
            distinct = keys.take(rows).dictionary_encode()
            fields = pa.array([_fields_of(key, catalogs) for key in distinct.dictionary.tolist()], pa.large_binary())
            columns.add_objects(JsonValues.of(to_texts(fields)).take(distinct.indices.to_numpy()), rows)
        bids = [catalogs[version].bid_field if version in catalogs else "" for version in versions.dictionary.tolist()]
        return pa.array(bids, TEXT).take(versions.indices)

    @cached_property
    def _ads(self) -> tuple[JsonValues, Indices]:
        return self.lines["ads"].items()

    @cached_property
    def _candidate_rows(self) -> tuple[JsonValues, Indices]:
        return self.lines["candidates"].items()


def ranges(starts: NDArray[np.integer], ends: NDArray[np.integer]) -> tuple[Indices, Indices]:
    """For every number in the ranges: which range it is in, and the number itself."""
    lengths = ends - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + (ends - lengths.cumsum())[owners]


def _items_at(lists: tuple[JsonValues, Indices], owners: Indices, positions: Indices) -> JsonValues:
    """An item is absent where its list is too short."""
    items, offsets = lists
    places = offsets[owners] + positions
    found = np.flatnonzero(places < offsets[owners + 1])
    return items.take(places[found]).placed(found, len(owners))


def _fields_of(catalog_and_ad: str, catalogs: Mapping[str, LoggedCatalog]) -> bytes:
    version, _, ad = catalog_and_ad.partition(" ")
    try:
        return catalogs[version].fields[ad]
    except KeyError:
        raise InputError(f"the prediction log lacks the fields of the ad {quote(ad)}: was a file edited?") from None
