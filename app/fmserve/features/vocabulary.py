"""A model's fields, and the row of V for each of their values.

A feature's name is `field=value` for a category, `field` for a number, `field=` for a missing value, and
`field=(rare)` for every value that has no row of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmserve.errors import InputError, ModelError
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical, parse_numbers, respell_categories, working_text
from fmserve.kernels.compiling import (
    Arrays,
    Bytes,
    Doubles,
    IntMatrix,
    Layout,
    Longs,
    WritableLongs,
    inline,
    kernel,
    read_only,
)
from fmserve.kernels.hash_table import ABSENT, HashTable, Keys, RepeatedKeyError, build_hash_table, number_distinct
from fmserve.kernels.intrinsics import byte_at

MAX_ROWS = (1 << 31) - 1
EQUALS = ord("=")
# The columns of `Vocabulary.fields`. ROW is a number's row, or its first bucket's. NAME is an address in `names`.
# SEPARATOR holds its bytes with the first one lowest, or 0. See `has_separator_column`.
KIND, ROW, MISSING_ROW, RARE_ROW, FIRST_EDGE, END_EDGE, NAME, SEPARATOR = range(8)
# Only some vocabularies have the first of these columns, and only one from `hashing.py` has the others.
SPELLING, HASHER, PREFIX_STATE, PREFIX_TAIL, PREFIX_LENGTH = range(8, 13)
# How a category's text is taken: in the one spelling of `values.py`; as it is, with "" a value too; or as a float.
CANONICAL, EXACT, JAVA_DOUBLE, PYTHON_DOUBLE = range(4)
MAX_SEPARATOR_BYTES = 4
RARE = "(rare)"
CATEGORY, NUMBER, BUCKETS = range(3)
FieldKind = Literal["category", "number", "buckets"]
_KIND_NAMES: tuple[FieldKind, ...] = ("category", "number", "buckets")


@dataclass(frozen=True)
class Categories:
    """Value i has the row `rows[i]`, or `rows + i` if that is one number. Any other value has `rare_row`."""

    name: str
    values: Texts
    rows: int | NDArray[np.integer]  # Values may share a row, the missing row too.
    missing_row: int = ABSENT
    rare_row: int = ABSENT
    separator: str = ""  # If there is one, each string is a list of the values between them.
    is_exact: bool = False  # Whether its SPELLING is EXACT.


@dataclass(frozen=True)
class Buckets:
    """A number has the row `first_row + (how many edges are not above it)`, with x = 1."""

    name: str
    edges: ArrayLike
    first_row: int
    missing_row: int = ABSENT
    missing_texts: Sequence[str] = ()  # Such as "NA". None is a number, and they need a missing row.


@dataclass(frozen=True)
class Number:
    """(A number − center) / scale is the x of one row."""

    name: str
    row: int
    missing_row: int = ABSENT
    missing_texts: Sequence[str] = ()  # As for Buckets.
    center: float = 0.0
    scale: float = 1.0


class Field(NamedTuple):
    name: str
    kind: FieldKind


# A vocabulary's arrays in a file, in the order of `Vocabulary.arrays`.
VOCABULARY_LAYOUT: Layout = {
    "field_slots": (np.uint64, 1),
    "field_records": (np.uint8, 1),
    "value_slots": (np.uint64, 1),
    "value_records": (np.uint8, 1),
    "fields": (np.int32, 2),
    "edges": (np.float64, 1),
}


class Vocabulary(NamedTuple):
    names: HashTable  # A field's name gives its index.
    values: HashTable  # A field's index and a category give its row. A numeric field has its missing texts here.
    fields: IntMatrix
    edges: Doubles  # Those of a field's buckets. A number that is scaled has its center and its scale here.

    @classmethod
    def of_arrays(cls, arrays: Arrays) -> Self:
        field_slots, field_records, value_slots, value_records, fields, edges = map(
            arrays.__getitem__, VOCABULARY_LAYOUT
        )
        return cls(HashTable(field_slots, field_records), HashTable(value_slots, value_records), fields, edges)

    def arrays(self) -> Arrays:
        return dict(zip(VOCABULARY_LAYOUT, (*self.names, *self.values, self.fields, self.edges), strict=True))

    @property
    def has_separator_column(self) -> bool:
        """If not, no field has a separator or texts that mean missing, and nothing need look for them."""
        return bool(self.fields.shape[1] > SEPARATOR)

    @property
    def has_exact_texts(self) -> bool:
        """Whether "" may be a value, and `7.0` another value than `7`."""
        return bool(self.fields.shape[1] > SPELLING)

    @property
    def is_hashed(self) -> bool:
        return bool(self.fields.shape[1] > HASHER)

    def separator(self, field: int) -> str:
        return self.fields[field, SEPARATOR:SPELLING].tobytes().rstrip(b"\0").decode(errors="replace")

    def missing_texts(self, field: int) -> list[str]:
        if not self.has_separator_column or self.fields[field, KIND] == CATEGORY:
            return []
        values = self.values.stored_keys()
        return [values.text(index) for index in np.flatnonzero(values.groups == field).tolist()]

    def field_name(self, field: int) -> str:
        return self.names.text(int(self.fields[field, NAME]))

    def field(self, index: int) -> Field:
        return Field(self.field_name(index), _KIND_NAMES[self.fields[index, KIND]])

    def values_by_field(self) -> list[tuple[Texts, NDArray[np.int32]]]:
        """For each field, the texts of its values and the row of each text. It reads the whole table, once."""
        fields = []
        for values in self.values.stored_keys().by_group(len(self.fields)):
            text, starts, ends, _ = values.as_keys()
            offsets = np.append(0, np.cumsum(ends - starts))
            data = text[np.repeat(starts - offsets[:-1], ends - starts) + np.arange(offsets[-1])]
            fields.append((Texts(data, offsets), values.numbers))
        return fields

    def categories(self) -> Iterator[tuple[int, str, int]]:
        """The field, the text and the row of every category."""
        values = self.values.stored_keys()
        for index in range(len(values)):
            yield int(values.groups[index]), values.text(index), int(values.numbers[index])

    def other_rows(self, field: int) -> Iterator[tuple[str, int]]:
        """A name for each of a field's rows that is no category's: its number or buckets, missing and rare."""
        kind, row, missing_row, rare_row, first_edge, end_edge = self.fields[field, :NAME].tolist()
        name = self.field_name(field)
        if kind == NUMBER:
            yield name, row
        elif kind == BUCKETS:
            bounds = [-np.inf, *self.edges[first_edge:end_edge].tolist(), np.inf]
            for bucket, (low, high) in enumerate(pairwise(bounds)):
                yield f"{name}=[{low:.15g}, {high:.15g})", row + bucket
        if missing_row != ABSENT:
            yield f"{name}=", missing_row
        if rare_row != ABSENT:
            yield f"{name}={RARE}", rare_row

    def find(self, name: str) -> int:
        """The row of a feature's name, or ABSENT."""
        field_name, _, value = name.partition("=")
        field = self.names.find(field_name)
        if field == ABSENT:
            return ABSENT
        if (row := self.values.find(value, field)) == ABSENT:
            row = self.values.find(canonical(Texts.of([value])).at(0), field)
        return row if row != ABSENT else dict(self.other_rows(field)).get(name, ABSENT)

    def check(self, row_count: int) -> None:
        """Raise unless every row is below `row_count`, and no lookup can leave its array."""
        if self.fields.shape[1] - 1 not in (NAME, SEPARATOR, SPELLING, PREFIX_LENGTH) or not self.names.is_sound(
            len(self.fields), 1
        ):
            raise ModelError("its table of fields is not valid")
        kind, row, missing_row, rare_row, first_edge, end_edge, name = self.fields.T[:SEPARATOR].astype(np.int64)
        if not (
            np.isin(kind, [CATEGORY, NUMBER, BUCKETS]).all()
            and np.isin(name, self.names.stored_keys().addresses).all()
            and ((first_edge >= 0) & (first_edge <= end_edge) & (end_edge <= len(self.edges))).all()
            and (row[(kind != CATEGORY) | self.is_hashed] >= 0).all()
            and np.isin((end_edge - first_edge)[kind == NUMBER], [0, 2]).all()
            and (np.minimum(missing_row, rare_row) >= ABSENT).all()
        ):
            raise ModelError("its table of fields is not valid")
        for field in np.flatnonzero(kind == BUCKETS).tolist():
            edges = self.edges[first_edge[field] : end_edge[field]]
            if not (np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
                raise ModelError(f"the bucket edges of field {self.field_name(field)!r} must be finite and rising")
        highest = np.max([row + (end_edge - first_edge) * (kind != NUMBER), missing_row, rare_row], initial=ABSENT)
        if highest >= row_count or not self.values.is_sound(row_count, len(self.fields)):
            raise ModelError(f"its vocabulary is not valid, or names a row past the {row_count:,} rows of V")


def from_names(names: Texts, rows: ArrayLike, place: Callable[[int], str]) -> Vocabulary:
    """The vocabulary in which name i has `rows[i]`. `place(i)` says where name i came from, for errors."""
    given_rows = np.asarray(rows, np.int64)
    if (outside := np.flatnonzero((given_rows < 0) | (given_rows > MAX_ROWS))).size:
        raise InputError(f"{place(int(outside[0]))}: a row is from 0 to {MAX_ROWS:,}, not {given_rows[outside[0]]}")
    # In order of rows, the same names give the same bytes however they were listed.
    order = np.argsort(given_rows, kind="stable")
    row, starts, ends = given_rows[order].astype(np.int32), names.offsets[:-1][order], names.offsets[1:][order]
    text = working_text(names.data)

    def quote(index: int) -> str:
        return f"{names.at(order[index])!r} ({place(int(order[index]))})"

    field_ends = np.empty_like(ends)
    _find_equals_signs(text, starts, ends, field_ends)
    if (nameless := np.flatnonzero(field_ends == starts)).size:
        raise InputError(f"the name {quote(nameless[0])} has no field: write field=value, or field for a number")
    field, first_use = number_distinct(Keys(text, starts, field_ends, np.zeros(len(starts), np.int32)))
    table = _field_table(len(first_use))
    field_names = _name_fields(text, starts[first_use], field_ends[first_use], table)

    is_number, is_missing = field_ends == ends, field_ends + 1 == ends
    is_rare = _are_rare(text, field_ends + 1, ends)
    for column, is_chosen in ((ROW, is_number), (MISSING_ROW, is_missing), (RARE_ROW, is_rare)):
        chosen = np.flatnonzero(is_chosen)
        by_field = chosen[np.argsort(field[chosen], kind="stable")]
        if (twice := np.flatnonzero(np.diff(field[by_field]) == 0)).size:
            raise InputError(f"the name {quote(by_field[twice[0]])} comes again as {quote(by_field[twice[0] + 1])}")
        table[field[chosen], column] = row[chosen]
    table[field[is_number], KIND] = NUMBER

    chosen = np.flatnonzero(~is_number & ~is_missing)
    if (mixed := chosen[table[field[chosen], KIND] == NUMBER]).size:
        number = np.flatnonzero(is_number & (field == field[mixed[0]]))[0]
        raise InputError(f"{quote(number)} makes its field a number, but {quote(mixed[0])} makes it a category")
    chosen = chosen[~is_rare[chosen]]
    starts, ends = field_ends[chosen] + 1, ends[chosen]
    respell_categories(text, starts, ends)
    try:
        values = build_hash_table(Keys(text, starts, ends, field[chosen]), row[chosen])
    except RepeatedKeyError as keys:
        raise InputError(
            f"{quote(chosen[keys.earlier])} and {quote(chosen[keys.later])} are the same feature"
        ) from None
    return Vocabulary(field_names, values, read_only(table, np.int32), read_only(np.empty(0), np.float64))


def _are_rare(text: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.bool_]:
    is_rare: NDArray[np.bool_] = ends - starts == len(RARE)
    for offset, byte in enumerate(RARE.encode()):
        is_rare[is_rare] = text[starts[is_rare] + offset] == byte
    return is_rare


def from_fields(fields: Sequence[Categories | Buckets | Number]) -> Vocabulary:
    has_separator_column = any(
        field.separator if isinstance(field, Categories) else field.missing_texts for field in fields
    )
    are_exact = [isinstance(field, Categories) and field.is_exact for field in fields]
    table = _field_table(len(fields), 1 + (SPELLING if any(are_exact) else SEPARATOR if has_separator_column else NAME))
    table[are_exact, SPELLING:] = EXACT
    edges: list[float] = []
    texts: list[NDArray[Any]]
    texts, lengths, groups, rows = ([np.empty(0, dtype)] for dtype in (np.uint8, np.int64, np.int32, np.int32))
    for index, field in enumerate(fields):
        table[index, MISSING_ROW] = field.missing_row
        if isinstance(field, Number):
            table[index, [KIND, ROW]] = NUMBER, field.row
            if (field.center, field.scale) != (0, 1):
                table[index, [FIRST_EDGE, END_EDGE]] = len(edges), len(edges) + 2
                edges += field.center, field.scale
        elif isinstance(field, Buckets):
            table[index, [KIND, ROW, FIRST_EDGE]] = BUCKETS, field.first_row, len(edges)
            edges.extend(np.asarray(field.edges, np.float64).tolist())
            table[index, END_EDGE] = len(edges)
        else:
            table[index, RARE_ROW], table[index, SEPARATOR:SPELLING] = field.rare_row, _packed_separator(field)
        values, own_rows = _categories(field) if isinstance(field, Categories) else _missing_texts(field)
        texts.append(values.data)
        lengths.append(np.diff(values.offsets))
        groups.append(np.full(values.count, index, np.int32))
        rows.append(own_rows)

    names = Texts.of(field.name for field in fields)
    field_names = _name_fields(names.data, names.offsets[:-1], names.offsets[1:], table)
    sizes = np.concatenate(lengths)
    keys = Keys(np.concatenate(texts), sizes.cumsum() - sizes, sizes.cumsum(), np.concatenate(groups))
    try:
        lookup = build_hash_table(keys, np.concatenate(rows), may_repeat=True)
    except RepeatedKeyError as repeat:
        value = Texts(keys.text, np.append(0, keys.ends)).at(repeat.later)
        raise InputError(
            f"the feature {fields[keys.groups[repeat.later]].name + '=' + value!r} is given twice"
        ) from None
    return Vocabulary(field_names, lookup, read_only(table, np.int32), read_only(np.array(edges), np.float64))


def _categories(field: Categories) -> tuple[Texts, NDArray[np.int32]]:
    count = field.values.count
    rows = np.asarray(field.rows) if np.ndim(field.rows) else field.rows + np.arange(count)
    if rows.shape != (count,):
        raise InputError(f"the field {field.name!r} has {count:,} values, but {rows.size:,} rows for them")
    return field.values if field.is_exact else canonical(field.values), rows.astype(np.int32)


def _missing_texts(field: Buckets | Number) -> tuple[Texts, NDArray[np.int32]]:
    texts = Texts.of(field.missing_texts)
    if texts.count and (field.missing_row == ABSENT or not np.isnan(parse_numbers(texts)).all()):
        raise InputError(f"the texts that mean missing in {field.name!r} need a missing row, and cannot be numbers")
    return texts, np.full(texts.count, field.missing_row, np.int32)


def _packed_separator(field: Categories) -> int:
    encoded = field.separator.encode()
    if len(encoded) > MAX_SEPARATOR_BYTES or 0 in encoded:
        raise InputError(
            f"the separator of {field.name!r} is up to {MAX_SEPARATOR_BYTES} bytes of text, not {field.separator!r}"
        )
    return int.from_bytes(encoded.ljust(MAX_SEPARATOR_BYTES, b"\0"), "little", signed=True)


def _field_table(count: int, columns: int = NAME + 1) -> NDArray[np.int32]:
    table = np.zeros((count, columns), np.int32)
    table[:, [ROW, MISSING_ROW, RARE_ROW]] = ABSENT
    return table


def _name_fields(
    text: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64], table: NDArray[np.int32]
) -> HashTable:
    try:
        names = build_hash_table(Keys(text, starts, ends, np.zeros(len(starts), np.int32)))
    except RepeatedKeyError as repeat:
        name = text[starts[repeat.later] : ends[repeat.later]].tobytes().decode()
        raise InputError(f"the field {name!r} is given twice") from None
    table[:, NAME] = names.stored_keys().addresses
    return names


@inline
def separator_of(vocabulary: Vocabulary, field: int) -> int:
    """Its bytes with the first one lowest, or 0."""
    fields = vocabulary.fields
    return int(fields[np.uint64(field), SEPARATOR]) & 0xFFFFFFFF if fields.shape[1] > SEPARATOR else 0


@inline
def spelling_of(vocabulary: Vocabulary, field: int) -> int:
    return int(vocabulary.fields[np.uint64(field), SPELLING]) if vocabulary.fields.shape[1] > SPELLING else CANONICAL


@inline
def is_hashed(vocabulary: Vocabulary) -> bool:
    return bool(vocabulary.fields.shape[1] > HASHER)


@inline
def end_of_field(text: Bytes, start: int, end: int) -> int:
    """Where the field ends in a feature's name."""
    while start < end and byte_at(text, start) != EQUALS:
        start += 1
    return start


@kernel
def _find_equals_signs(text: Bytes, starts: Longs, ends: Longs, found: WritableLongs) -> None:
    for index in range(len(starts)):
        found[index] = end_of_field(text, starts[index], ends[index])


NO_VOCABULARY = from_fields([])
