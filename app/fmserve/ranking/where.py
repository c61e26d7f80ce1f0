"""From a request's `where` and `exclude` to the bitmap of the ads that qualify.

These generators pause after each small step, as the search does, however long the lists are.
"""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.errors import RequestError, TooLargeError, listed
from fmserve.features.json_encoder import join_pieces
from fmserve.features.json_text import CLOSE_LIST, OPEN_LIST, OPEN_OBJECT
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.spellings import NULL_MARKERS
from fmserve.kernels.hash_table import ABSENT, HashTable
from fmserve.ranking.catalog import Catalog
from fmserve.ranking.index import Bitmap, ValueIndex, mark_ads, mark_values
from fmserve.ranking.lookup import BAD_ID, NO_VALUE, NOT_A_LIST, TOO_MANY, find_items

MAX_CLAUSES = 60
MAX_VALUES = 10_000  # Of all the clauses together.
_ITEMS_A_STEP = 1000
_NULL = Raw(b"null")
_NOT_VALUES = 'expected a string, a number, true, false, null, a flat list of those, or {"not": [...]}'
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class _Clause(NamedTuple):
    field: str
    values: Raw
    is_negated: bool


class AdFilter:
    """Any number of searches may use it at once."""

    def __init__(self, catalog: Catalog, index: ValueIndex) -> None:
        self._catalog, self._index = catalog, index
        self._fields = dict.fromkeys(catalog.empty_columns, ABSENT)
        self._fields |= {column: field for field, column in enumerate(catalog.columns())}
        self._markers: dict[int, NDArray[np.int32]] = {}
        self._parents = {name[:at] for name in self._fields for at, letter in enumerate(name) if letter == "."}

    def qualifying(self, where: Raw, exclude: Raw) -> Generator[None, None, Bitmap]:
        """The bitmap must not be written to."""
        allowed = self._index.every_ad
        if exclude and exclude != _NULL:
            excluded = yield from self._excluded(exclude)
            allowed = np.bitwise_and(allowed, np.invert(excluded, out=excluded), out=excluded)
        if not where or where == _NULL:
            return allowed
        if not _starts_with(where, OPEN_OBJECT):
            raise RequestError("expected an object that gives a list of values for each field", ["where"])
        members, room = _decode_object(where), MAX_VALUES
        yield
        for number, clause in enumerate(self._clauses(members, "")):
            if number == MAX_CLAUSES:
                raise TooLargeError(f"more than the limit of {MAX_CLAUSES} fields", ["where"], "too_long")
            codes = yield from self._codes(clause, room)
            room -= len(codes)
            matched = yield from self._having(codes, self._fields[clause.field])
            if clause.is_negated:
                np.invert(matched, out=matched)
            allowed = np.bitwise_and(allowed, matched, out=matched)
        return allowed

    def _clauses(self, members: dict[str, Raw], parent: str) -> Iterator[_Clause]:
        for key, value in members.items():
            name = parent + key
            inner = _decode_object(value) if _starts_with(value, OPEN_OBJECT) else None
            is_negated = inner is not None and inner.keys() == {"not"}
            if inner is not None and not is_negated and name in self._parents:
                yield from self._clauses(inner, f"{name}.")
            elif name not in self._fields:
                cause = f"no ad of the catalog has this field. They have {listed(self._catalog.columns(), 20)}"
                raise RequestError(cause, ["where", name])
            elif inner is not None and is_negated:
                if inner["not"] != _NULL:
                    yield _Clause(name, inner["not"], True)
            elif value != _NULL:
                yield _Clause(name, value, False)

    def _codes(self, clause: _Clause, room: int) -> Generator[None, None, NDArray[np.int32]]:
        values = clause.values if _starts_with(clause.values, OPEN_LIST) else Raw(b"[%s]" % bytes(clause.values))
        # No value is in the group of a field that the vocabulary lacks.
        field, vocabulary = self._fields[clause.field], self._catalog.vocabulary
        group = len(vocabulary.fields) if field == ABSENT else field
        codes, is_whole = yield from _look_up(values, vocabulary.values, group, False, room)
        if is_whole:
            return codes
        if len(codes) == room:
            raise TooLargeError(f"more than the limit of {MAX_VALUES:,} values", ["where"], "too_long")
        raise RequestError(_NOT_VALUES, ["where", clause.field])

    def _having(self, codes: NDArray[np.int32], field: int) -> Generator[None, None, Bitmap]:
        if NO_VALUE not in codes:
            matched = np.zeros_like(self._index.every_ad)
        elif field == ABSENT:
            matched = self._index.every_ad.copy()
        else:
            matched, codes = ~self._index.with_a_value[field], np.append(codes, self._null_markers(field))
        codes.sort()
        known, at = codes[codes.searchsorted(0) :], 0
        while at < len(known):
            at = mark_values(self._index, known, at, matched)
            yield
        return matched

    def _null_markers(self, field: int) -> NDArray[np.int32]:
        """The codes of the texts, such as NULL, that databases write for no value."""
        if field not in self._markers:
            found = [self._catalog.vocabulary.values.find(marker, field) for marker in NULL_MARKERS]
            self._markers[field] = np.array(found, np.int32)
        return self._markers[field]

    def _excluded(self, exclude: Raw) -> Generator[None, None, Bitmap]:
        if not _starts_with(exclude, OPEN_LIST):
            raise list_error(NOT_A_LIST, "exclude")
        ads, is_whole = yield from _look_up(exclude, self._catalog.index, 0, True, MAX_CANDIDATES)
        if not is_whole:
            raise list_error(TOO_MANY if len(ads) == MAX_CANDIDATES else BAD_ID - len(ads), "exclude")
        excluded = np.zeros_like(self._index.every_ad)
        for start in range(0, len(ads), _ITEMS_A_STEP):
            mark_ads(self._index, ads[start : start + _ITEMS_A_STEP], excluded)
            yield
        return excluded


def list_error(count: int, key: str) -> RequestError:
    """The fault that a negative count of ids stands for."""
    if count == NOT_A_LIST:
        return RequestError("expected a list of ads' ids", [key])
    if count == TOO_MANY:
        return TooLargeError(f"more than the limit of {MAX_CANDIDATES:,} ads", [key], "too_long")
    return RequestError("expected an ad's id: a string or a number", [key, BAD_ID - count])


def _look_up(
    items: Raw, table: HashTable, group: int, are_ids: bool, most: int
) -> Generator[None, None, tuple[NDArray[np.int32], bool]]:
    """The numbers of a list's items, up to `most` or the first bad one, and whether those are all."""
    text = np.frombuffer(join_pieces([items])[0], np.uint8)
    found, ends = np.empty(min(most, len(items) // 2), np.int32), np.empty(_ITEMS_A_STEP, np.int32)
    total, count, at = 0, _ITEMS_A_STEP, 1
    while count == _ITEMS_A_STEP:
        yield
        count, at = find_items(text, at, table, group, are_ids, found[total : total + _ITEMS_A_STEP], ends)
        total += count
    return found[:total], bool(text[at] == CLOSE_LIST)


def _starts_with(value: Raw, byte: int) -> bool:
    return memoryview(value)[0] == byte
