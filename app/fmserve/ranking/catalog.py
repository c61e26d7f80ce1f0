"""The ads that can be scored by id or ranked: one immutable file, which depends on no model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, ModelError, RequestError, listed, quote
from fmserve.features.json_encoder import JsonEncoder, JsonRows, capacity_for
from fmserve.features.texts import Texts
from fmserve.features.values import canonical, parse_numbers, working_text
from fmserve.features.vocabulary import VOCABULARY_LAYOUT, Categories, Vocabulary, from_fields
from fmserve.kernels.compiling import Arrays, Layout, read_only
from fmserve.kernels.hash_table import (
    ABSENT,
    GROUP_AT,
    NUMBER_AT,
    HashTable,
    Keys,
    RepeatedKeyError,
    build_hash_table,
    number_distinct,
)
from fmserve.models.container import Container, map_file, pack, read_facts
from fmserve.ranking.lookup import find_texts
from fmserve.ranking.records import Record, Separators, check_separators, record_of, split_cells
from fmserve.ranking.summary_rows import refuse_summary_rows

MAX_ADS = 20_000_000
MAX_COLUMNS = 1000
MAX_BID = 1e15
_CHUNK_ADS = 1000
_LAYOUT: Layout = {
    "ad_json": (np.uint8, 1),  # Each ad as a JSON object, with a comma after it.
    "ad_offsets": (np.int64, 1),
    "id_text": (np.uint8, 1),  # The ids as they were written.
    "id_offsets": (np.int64, 1),
    "id_slots": (np.uint64, 1),  # From an id's category to its ad.
    "id_records": (np.uint8, 1),
    "bids": (np.float64, 1),  # Empty in a catalog without bids.
    "codes": (np.int32, 1),  # Each ad's values, as the catalog's own vocabulary numbers them.
    "code_starts": (np.int64, 1),
    **VOCABULARY_LAYOUT,
}
_PAUSED_LAYOUT: Layout = {"paused_text": (np.uint8, 1), "paused_offsets": (np.int64, 1)}
_NO_TEXTS = Texts.of([])
_decode_record = msgspec.json.Decoder(Record).decode

AdLocator = Callable[[int], str]


class _Facts(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    code_count: int
    demo: bool
    # A catalog that has any of these is in format 2.
    empty_columns: tuple[str, ...] = ()
    separators: dict[str, str] = {}
    has_paused: bool = False  # Whether it has the arrays of _PAUSED_LAYOUT.


class Catalog:
    """Every column is a field of the ads, the id and the bid too: a model uses those that it has."""

    # False if it was just made from records that may leave out a column in which they have no value. Not stored.
    has_header = True

    def __init__(self, container: Container) -> None:
        self.container = container
        arrays, facts = container.arrays, read_facts(container.facts, _Facts)
        self.version, self.demo, self.code_count = container.version, facts.demo, facts.code_count
        self.empty_columns, self.separators = facts.empty_columns, facts.separators
        self.ads = Texts(arrays["ad_json"], arrays["ad_offsets"])
        self.ids = Texts(arrays["id_text"], arrays["id_offsets"])
        self.index = HashTable(arrays["id_slots"], arrays["id_records"])
        self.bids, self.codes, self.code_starts = arrays["bids"], arrays["codes"], arrays["code_starts"]
        self.vocabulary = Vocabulary.of_arrays(arrays)
        # The ids that edits have taken out of it, which a rollback must not bring back.
        self.paused = Texts(arrays["paused_text"], arrays["paused_offsets"]) if facts.has_paused else _NO_TEXTS

    @classmethod
    def build(
        cls,
        ids: Texts,
        ads: Sequence[bytes],
        columns: Sequence[str],
        bids: NDArray[np.float64],
        place: AdLocator,
        *,
        separators: Separators,
        demo: bool = False,
        paused: Texts = _NO_TEXTS,
    ) -> Self:
        """Ad i is `ads[i]`, the JSON of a Record. `place(i)` says where it came from. `bids` may be empty."""
        if not (ads or paused.count) or len(ads) > MAX_ADS or len(columns) > MAX_COLUMNS:
            raise InputError(
                f"a catalog has from 1 to {MAX_ADS:,} ads and up to {MAX_COLUMNS:,} columns, "
                f"not {len(ads):,} and {len(columns):,}"
            )
        index = _index_ids(ids, place)
        offsets = np.cumsum([0, *(len(ad) + 1 for ad in ads)])
        packed = Texts(np.frombuffer(b",".join([*ads, b""]), np.uint8), offsets)
        vocabulary, code_count, codes, code_starts = _number_values(packed, columns, place)
        arrays: Arrays = {
            "ad_json": packed.data,
            "ad_offsets": packed.offsets,
            "id_text": ids.data,
            "id_offsets": ids.offsets,
            "id_slots": index.slots,
            "id_records": index.records,
            "bids": bids,
            "codes": codes,
            "code_starts": code_starts,
            "paused_text": paused.data,
            "paused_offsets": paused.offsets,
            **vocabulary.arrays(),
        }
        empty = tuple(column for column in columns if vocabulary.names.find(column) == ABSENT)
        return cls(_pack(_Facts(code_count, demo, empty, dict(separators), paused.count > 0), arrays))

    @classmethod
    def of_rows(
        cls,
        ids: Texts,
        ads: Sequence[bytes],
        columns: Sequence[str],
        bids: Texts | None,
        place: AdLocator,
        *,
        separators: Separators,
        has_header: bool,
        demo: bool = False,
    ) -> Self:
        """As `build`, from rows as a user saved them, which need not all be ads."""
        numbers = np.empty(0) if bids is None else read_bids(bids, place)
        refuse_summary_rows(ids, numbers, lambda ad: _decode_record(ads[ad]), place)
        catalog = cls.build(ids, ads, columns, numbers, place, separators=separators, demo=demo)
        catalog.has_header = has_header
        return catalog

    @classmethod
    def of_records(
        cls,
        ads: Iterable[Mapping[str, Any]],
        id_field: str,
        bid_field: str | None = None,
        *,
        lists: Separators | None = None,
        demo: bool = False,
    ) -> Self:
        """From one dict an ad, with values as in a request. `lists={"geo": "|"}` makes two values of `US|CA`."""
        place, lists = "ad {}".format, lists or {}
        check_separators(lists, id_field, bid_field)
        records = [split_cells(record_of(ad, place(index)), lists) for index, ad in enumerate(ads)]

        def column(name: str) -> Texts:
            for index, record in enumerate(records):
                if not isinstance(record.get(name), str):
                    raise InputError(f"ad {index} needs one value for {name!r}")
            return Texts.of(str(record[name]) for record in records)

        ids, bids = column(id_field), None if bid_field is None else column(bid_field)
        columns = list(dict.fromkeys(name for record in records for name in record))
        if unknown := [name for name in lists if name not in columns]:
            raise InputError(f"`lists` names {unknown[0]!r}, and no ad has that field. They have {listed(columns)}")
        encoded = [*map(msgspec.json.encode, records)]
        return cls.of_rows(ids, encoded, columns, bids, place, separators=lists, has_header=False, demo=demo)

    @classmethod
    def map(cls, file: BinaryIO) -> Self:
        """Map a file without reading its arrays. Use it only if it has been `checked`, here or elsewhere."""
        return cls(map_file(file, "catalog", lambda facts: _layout(read_facts(facts, _Facts))))

    def checked(self) -> Self:
        self.container.verify()
        self.vocabulary.check(self.code_count)
        spans = ((self.ads.offsets, self.ads.data), (self.ids.offsets, self.ids.data), (self.code_starts, self.codes))
        if not (
            min(self.ids.count, self.paused.count) >= 0
            and all(len(starts) == len(self) + 1 and _covers(starts, len(items)) for starts, items in spans)
            and _covers(self.paused.offsets, len(self.paused.data))
            and self.index.is_sound(len(self), 1)
            and len(self.bids) in (0, len(self))
            and ((self.bids >= 0) & (self.bids <= MAX_BID)).all()
            and ((self.codes >= 0) & (self.codes < self.code_count)).all()
            and self.code_count <= len(self.codes)
        ):
            raise ModelError("its arrays contradict each other")
        return self

    def with_empty_columns(self, columns: Iterable[str]) -> Self:
        facts = read_facts(self.container.facts, _Facts)
        facts.empty_columns += tuple(columns)
        return type(self)(_pack(facts, self.container.arrays))

    def columns(self) -> list[str]:
        """Those in which some ad has a value."""
        return [self.vocabulary.field_name(field) for field in range(len(self.vocabulary.fields))]

    def all_columns(self) -> list[str]:
        return [*self.columns(), *self.empty_columns]

    def field_of_code(self) -> NDArray[np.int32]:
        """For each of the ads' distinct values, its place among `columns`."""
        values, fields = self.vocabulary.values, np.zeros(self.code_count, np.int32)
        offsets = values.offsets()
        fields[values.column(offsets, NUMBER_AT)] = values.column(offsets, GROUP_AT)
        return fields

    def values_holding(self, text: str) -> dict[str, str]:
        """For each column in which some value holds a text, one such value."""
        if msgspec.json.encode(text)[1:-1] not in self.ads.data.tobytes():  # This is far quicker than what follows.
            return {}
        found = {field: value for field, value, _ in self.vocabulary.categories() if text in value}
        return {self.vocabulary.field_name(field): value for field, value in found.items()}

    def find(self, ids: Texts) -> NDArray[np.int32]:
        """Each id's ad, or ABSENT."""
        keys, ads = canonical(ids), np.empty(ids.count, np.int32)
        find_texts(working_text(keys.data), keys.offsets, self.index, ads)
        return ads

    def record(self, ad: int) -> Record:
        return _decode_record(self.ads.at(ad)[:-1])

    def place(self, ad: int) -> str:
        return f"ad {self.ids.at(ad)!r}"

    def __len__(self) -> int:
        return self.ids.count


def read_bids(cells: Texts, place: AdLocator) -> NDArray[np.float64]:
    bids = parse_numbers(cells)
    if (bad := np.flatnonzero(~((bids >= 0) & (bids <= MAX_BID)))).size:
        cell = quote(cells.at(int(bad[0])))
        raise InputError(f"{place(int(bad[0]))}: a bid must be a number from 0 to {MAX_BID:g}, not {cell}")
    return bids


def encode_ads(
    ads: Texts, vocabulary: Vocabulary, row_count: int, place: AdLocator, filled: NDArray[np.int32] | None = None
) -> Iterator[tuple[slice, JsonEncoder]]:
    """Encode a run of ads at a time, as candidates. Ad j of a run is part j + 1 of the encoder's entries."""
    encoder, capacity = None, 0
    for start in range(0, ads.count, _CHUNK_ADS):
        end = min(start + _CHUNK_ADS, ads.count)
        text = b"[" + ads.data[ads.offsets[start] : ads.offsets[end] - 1].tobytes() + b"]"
        if encoder is None or len(text) > capacity:
            capacity = 2 * len(text)
            encoder = JsonEncoder(vocabulary, row_count, capacity_for(capacity, vocabulary))
            encoder.workspace = encoder.workspace._replace(beside_ads=True)
            if filled is not None:
                encoder.workspace = encoder.workspace._replace(filled_fields=filled)
        try:
            checked = msgspec.json.decode(text.decode(), type=msgspec.Raw)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{place(start)}, or an ad soon after it, is not valid JSON: {error}") from None
        (outcome,) = encoder.encode([JsonRows(candidates=checked)], 1)
        if isinstance(outcome, RequestError):
            ad = int(outcome.place[1]) if outcome.place[1:] else 0
            column = f", column {outcome.place[2]!r}" if outcome.place[2:] else ""
            raise InputError(f"{place(start + ad)}{column}: {outcome.cause}")
        if outcome[0] != end - start:
            raise InputError(f"{place(start)}, or an ad soon after it, is not one JSON object")
        yield slice(start, end), encoder


def _layout(facts: _Facts) -> Layout:
    return {**_LAYOUT, **_PAUSED_LAYOUT} if facts.has_paused else _LAYOUT


def _pack(facts: _Facts, arrays: Arrays) -> Container:
    typed = {name: read_only(arrays[name], kind) for name, (kind, _) in _layout(facts).items()}
    return pack("catalog", facts, typed, 1 if facts == _Facts(facts.code_count, facts.demo) else 2)


def _index_ids(ids: Texts, place: AdLocator) -> HashTable:
    if (empty := np.flatnonzero(np.diff(ids.offsets) == 0)).size:
        raise InputError(f"{place(int(empty[0]))}: the ad has no id")
    keys = canonical(ids)
    try:
        return build_hash_table(Keys(keys.data, keys.offsets[:-1], keys.offsets[1:], np.zeros(ids.count, np.int32)))
    except RepeatedKeyError as repeat:
        cause = f"the id {ids.at(repeat.later)!r} is repeated; it is also at {place(repeat.earlier)}"
        raise InputError(f"{place(repeat.later)}: {cause}") from None


def _number_values(
    ads: Texts, columns: Sequence[str], place: AdLocator
) -> tuple[Vocabulary, int, NDArray[np.int32], NDArray[np.int64]]:
    """A vocabulary of all the ads' values, its size, each value's number, and where each ad's values start."""
    # Against a vocabulary with no values, the encoder leaves every value's category in its text.
    bare = from_fields([Categories(name, Texts.of([]), 0) for name in columns])
    texts, spans, counts, offset = [], [np.empty((3, 0), np.int64)], [np.zeros(1, np.int32)], 0
    for run, encoder in encode_ads(ads, bare, 0, place):
        part_starts = encoder.workspace.part_starts[1 : run.stop - run.start + 2]
        entries = encoder.workspace.entries[: part_starts[-1]]
        spans.append(np.stack([entries["start"] + np.int64(offset), entries["length"], entries["field"]]))
        counts.append(np.diff(part_starts))
        texts.append(encoder.text)
        offset += len(encoder.text)
    text = np.frombuffer(b"".join(texts), np.uint8)
    starts, lengths, groups = np.concatenate(spans, axis=1)
    codes, first = number_distinct(Keys(text, starts, starts + lengths, groups.astype(np.int32)))

    used, fields = np.unique(groups[first], return_inverse=True)
    values = build_hash_table(Keys(text, starts[first], starts[first] + lengths[first], fields.astype(np.int32)))
    vocabulary = from_fields([Categories(columns[field], Texts.of([]), 0) for field in used])._replace(values=values)
    return vocabulary, len(first), codes, np.concatenate(counts).cumsum(dtype=np.int64)


def _covers(starts: NDArray[np.int64], count: int) -> bool:
    return bool(starts[0] == 0 and starts[-1] == count and (np.diff(starts) >= 0).all())
