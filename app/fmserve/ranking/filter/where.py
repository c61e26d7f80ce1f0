"""From a request's `where` and `exclude` to the ads that qualify.

These generators pause after each small step, as the search does, however long the lists are.
"""

from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.id_lookup import BAD_ID, NO_VALUE, NOT_A_LIST, TOO_MANY, find_items
from fmserve.errors import RequestError, TooLargeError, listed
from fmserve.features.json.tokens import CLOSE_LIST, OPEN_LIST, OPEN_OBJECT
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.text.pieces import join_pieces
from fmserve.features.text.spellings import NULL_MARKERS, plain_text
from fmserve.kernels.compiling import read_only
from fmserve.kernels.hash_table import ABSENT, HashTable
from fmserve.ranking.filter.bitmaps import (
    QualifyingAds,
    count_positions,
    mark_ads,
    mark_codes,
    mark_values,
    other_codes,
)
from fmserve.ranking.filter.value_index import WORD_BITS, Bitmap, ValueIndex

MAX_CLAUSES = 60
MAX_VALUES = 10_000  # Of all the clauses together.
_ITEMS_A_STEP = 1000
_COSTLY_FROM = 8  # A clause is costly to read by value if its rare values list more than one ad in so many.
_TEXTS_A_STEP = 100
_BLANK = " "  # What formats 1 and 2 know a value of nothing but spaces by.
_NULL = Raw(b"null")
_NOT_VALUES = 'expected a string, a number, true, false, null, a flat list of those, or {"not": [...]}'
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_list = msgspec.json.Decoder(list[Raw]).decode


class _Clause(NamedTuple):
    field: str
    values: Raw
    is_negated: bool


class _Condition(NamedTuple):
    """A clause in the catalog's numbers. It starts as a row of `QualifyingAds.deferred` does."""

    field: int
    takes_no_value: bool
    is_negated: bool
    codes: NDArray[np.int32]  # Sorted.


class AdFilter:
    """Any number of searches may use it at once."""

    def __init__(self, catalog: Catalog, index: ValueIndex, spellings: HashTable) -> None:
        self._catalog, self._index, self._spellings = catalog, index, spellings
        # The empty columns come last, with numbers that neither the vocabulary nor the index has.
        self._fields = {column: field for field, column in enumerate(catalog.all_columns())}
        paused = np.zeros_like(index.every_ad)
        mark_ads(index, catalog.paused_ads, paused)
        self.everything = _as_qualifying(index.every_ad & ~paused, [], np.empty(0, np.uint64))
        self._respelt_fields = set(spellings.stored_keys().groups.tolist())
        self._markers: dict[int, NDArray[np.int32]] = {}
        self._parents = {name[:at] for name in self._fields for at, letter in enumerate(name) if letter == "."}

    def qualifying(self, where: Raw, exclude: Raw) -> Generator[None, None, QualifyingAds]:
        has_exclude, has_where = (bool(piece) and piece != _NULL for piece in (exclude, where))
        if not (has_exclude or has_where):
            return self.everything
        allowed, listed_codes = self.everything.bitmap, self.everything.listed
        if has_exclude:
            excluded = yield from self._excluded(exclude)
            allowed = np.bitwise_and(allowed, np.invert(excluded, out=excluded), out=excluded)
        conditions = (yield from self._read(where)) if has_where else []
        deferred: dict[int, _Condition] = {}
        for as_sent in conditions:
            condition, is_costly = as_sent, self._is_costly(as_sent)
            if is_costly and (opposite := self._by_other_values(condition)):
                yield
                condition, is_costly = opposite, self._is_costly(opposite)
            if is_costly and condition.field not in deferred:
                if not deferred:
                    listed_codes = np.zeros(self._catalog.code_count // WORD_BITS + 1, np.uint64)
                mark_codes(condition.codes, listed_codes)
                deferred[condition.field] = condition
            else:
                meeting = yield from self._meeting(condition)
                allowed = np.bitwise_and(allowed, meeting, out=meeting)
            yield
        return _as_qualifying(allowed, deferred.values(), listed_codes)

    def _read(self, where: Raw) -> Generator[None, None, list[_Condition]]:
        if not _starts_with(where, OPEN_OBJECT):
            raise RequestError("expected an object that gives a list of values for each field", ["where"])
        yield
        members, room = _decode_object(where), MAX_VALUES
        conditions: list[_Condition] = []
        yield
        for clause in self._clauses(members, ""):
            if len(conditions) == MAX_CLAUSES:
                raise TooLargeError(f"more than the limit of {MAX_CLAUSES} fields", ["where"], "too_long")
            found, count = yield from self._codes(clause, room)
            field, room, takes_no_value = self._fields[clause.field], room - count, NO_VALUE in found
            codes = np.append(found, self._null_markers(field)) if takes_no_value else found
            conditions.append(_Condition(field, takes_no_value, clause.is_negated, np.sort(codes[codes >= 0])))
            yield
        return conditions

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

    def _codes(self, clause: _Clause, room: int) -> Generator[None, None, tuple[NDArray[np.int32], int]]:
        """Also gives the count of the clause's values. One that is not found as it stands is tried as plain text."""
        values = clause.values if _starts_with(clause.values, OPEN_LIST) else Raw(b"[%s]" % bytes(clause.values))
        field = self._fields[clause.field]
        codes, is_whole = yield from self._find_values(values, field, room)
        if not is_whole and len(codes) == room:
            raise TooLargeError(f"more than the limit of {MAX_VALUES:,} values", ["where"], "too_long")
        if not is_whole:
            raise RequestError(_NOT_VALUES, ["where", clause.field])
        if ABSENT not in codes or _is_plain(bytes(values)):
            return codes, len(codes)
        yield
        items, unfound, found = _decode_list(values), np.flatnonzero(codes == ABSENT).tolist(), [codes]
        for start in range(0, len(unfound), _TEXTS_A_STEP):
            some = (items[at] for at in unfound[start : start + _TEXTS_A_STEP])
            texts = [plain_text(msgspec.json.decode(item)) for item in some if _starts_with(item, ord('"'))]
            found.append((yield from self._find_values(Raw(msgspec.json.encode(texts)), field, len(texts)))[0])
        return np.concatenate(found), len(codes)

    def _find_values(self, values: Raw, field: int, most: int) -> Generator[None, None, tuple[NDArray[np.int32], bool]]:
        """As `_look_up`, among a field's values and then among their other spellings."""
        codes, is_whole = yield from _look_up(values, self._catalog.vocabulary.values, field, False, most)
        if field in self._respelt_fields and ABSENT in codes:
            codes = np.maximum(codes, (yield from _look_up(values, self._spellings, field, False, most))[0])
        return codes, is_whole

    def _is_costly(self, condition: _Condition) -> bool:
        return count_positions(self._index, condition.codes) * _COSTLY_FROM > len(self._catalog)

    def _by_other_values(self, condition: _Condition) -> _Condition | None:
        """The same condition by the values that it does not list, if those are fewer and no ad has two values."""
        field, takes_no_value, is_negated, codes = condition
        of_field = self._index.field_codes[self._index.field_starts[field] : self._index.field_starts[field + 1]]
        if not self._index.is_single[field] or 2 * len(codes) <= len(of_field):
            return None
        others = np.empty(len(of_field), np.int32)
        return _Condition(field, not takes_no_value, not is_negated, others[: other_codes(of_field, codes, others)])

    def _meeting(self, condition: _Condition) -> Generator[None, None, Bitmap]:
        """Its bits past the last position mean nothing."""
        if not condition.takes_no_value:
            matched = np.zeros(len(self._index.every_ad), np.uint64)
        elif condition.field < len(self._index.with_a_value):
            matched = ~self._index.with_a_value[condition.field]
        else:
            matched = self._index.every_ad.copy()
        at = 0
        while at < len(condition.codes):
            yield
            at = mark_values(self._index, condition.codes, at, matched)
        return np.invert(matched, out=matched) if condition.is_negated else matched

    def _null_markers(self, field: int) -> NDArray[np.int32]:
        """The codes of the texts, such as NULL, that databases write for no value."""
        if field not in self._markers:
            found = [self._catalog.vocabulary.values.find(marker, field) for marker in (*NULL_MARKERS, _BLANK)]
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


def _as_qualifying(bitmap: Bitmap, deferred: Iterable[_Condition], listed_codes: Bitmap) -> QualifyingAds:
    clauses = read_only(np.array([condition[:3] for condition in deferred]).reshape(-1, 3), np.int32)
    return QualifyingAds(read_only(bitmap, np.uint64), clauses, read_only(listed_codes, np.uint64))


def _look_up(
    items: Raw, table: HashTable, group: int, are_ids: bool, most: int
) -> Generator[None, None, tuple[NDArray[np.int32], bool]]:
    """The numbers of a list's items, up to `most` or the first bad one, and whether those are all."""
    text = join_pieces([items])
    found, ends = np.empty(min(most, len(items) // 2), np.int32), np.empty(_ITEMS_A_STEP, np.int32)
    total, count, at = 0, _ITEMS_A_STEP, 1
    while count == _ITEMS_A_STEP:
        yield
        count, at = find_items(text, at, table, group, are_ids, found[total : total + _ITEMS_A_STEP], ends)
        total += count
    return found[:total], bool(text[at] == CLOSE_LIST)


def _is_plain(json: bytes) -> bool:
    """A quick test, which is true only if `plain_text` would change no value in a list."""
    return json.isascii() and b"\\" not in json and json.count(b" ") == json.count(b", ")


def _starts_with(value: Raw, byte: int) -> bool:
    return memoryview(value)[0] == byte
