"""The ads that can be scored by id or ranked: one immutable file, which depends on no model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.ad_records import AdRecord, Separators, check_separators, record_of, split_cells
from fmserve.catalog.id_lookup import find_texts
from fmserve.catalog.summary_rows import refuse_summary_rows
from fmserve.catalog.value_codes import AdLocator, AdValues, number_values, read_values, starts_or_ends_with_space
from fmserve.errors import InputError, ModelError, listed, quote
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical, parse_numbers, working_text
from fmserve.features.vocabulary import VOCABULARY_LAYOUT, Vocabulary
from fmserve.kernels.compiling import Arrays, Layout, read_only
from fmserve.kernels.hash_table import ABSENT, HashTable, Keys, RepeatedKeyError, build_hash_table
from fmserve.models.container import Container, map_file, pack, read_facts

MAX_ADS = 20_000_000
MAX_COLUMNS = 1000
MAX_BID = 1e15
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
_decode_record = msgspec.json.Decoder(AdRecord).decode


class _CatalogFacts(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    code_count: int
    demo: bool
    # Format 1 has none of these.
    empty_columns: tuple[str, ...] = ()
    separators: dict[str, str] = {}
    has_paused: bool = False  # Whether it has the arrays of _PAUSED_LAYOUT.


class Catalog:
    """Every column is a field of the ads, the id and the bid too: a model uses those that it has."""

    # False if it was just made from records that may leave out a column in which they have no value. Not stored.
    has_header = True

    def __init__(self, container: Container) -> None:
        self.container = container
        arrays, facts = container.arrays, read_facts(container.facts, _CatalogFacts)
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
        ads: Texts,
        columns: Sequence[str],
        bids: NDArray[np.float64],
        place: AdLocator,
        *,
        separators: Separators,
        demo: bool = False,
        paused: Texts = _NO_TEXTS,
        values: AdValues | None = None,
    ) -> Self:
        """`ads` are `joined` Records, and `place(i)` says where ad i came from. `bids` may be empty.

        A caller that knows the ads' `values` saves the time of reading them.
        """
        if not (ads.count or paused.count) or ads.count > MAX_ADS or len(columns) > MAX_COLUMNS:
            raise InputError(
                f"a catalog has from 1 to {MAX_ADS:,} ads and up to {MAX_COLUMNS:,} columns, "
                f"not {ads.count:,} and {len(columns):,}"
            )
        index, values = _index_ids(ids, place), values or read_values(ads, columns, place)
        vocabulary, code_count, codes = number_values(values, columns)
        arrays: Arrays = {
            "ad_json": ads.data,
            "ad_offsets": ads.offsets,
            "id_text": ids.data,
            "id_offsets": ids.offsets,
            "id_slots": index.slots,
            "id_records": index.records,
            "bids": bids,
            "codes": codes,
            "code_starts": values.starts,
            "paused_text": paused.data,
            "paused_offsets": paused.offsets,
            **vocabulary.arrays(),
        }
        empty = tuple(column for column in columns if vocabulary.names.find(column) == ABSENT)
        return cls(_pack(_CatalogFacts(code_count, demo, empty, dict(separators), paused.count > 0), arrays))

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
        """From the JSON of each row as a user saved it. Refuses a row that is no ad."""
        numbers = np.empty(0) if bids is None else read_bids(bids, place)
        refuse_summary_rows(ids, numbers, lambda ad: _decode_record(ads[ad]), place)
        if (padded := np.flatnonzero(starts_or_ends_with_space(ids.data, ids.offsets[:-1], ids.offsets[1:]))).size:
            raise InputError(
                f"{place(int(padded[0]))}: the id {quote(ids.at(int(padded[0])))} has spaces around it, "
                "so an edit or `exclude` would miss the ad. Take them away"
            )
        catalog = cls.build(ids, joined(ads), columns, numbers, place, separators=separators, demo=demo)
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
        return cls(map_file(file, "catalog", lambda facts: _layout(read_facts(facts, _CatalogFacts))))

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
        facts = read_facts(self.container.facts, _CatalogFacts)
        facts.empty_columns += tuple(columns)
        return type(self)(_pack(facts, self.container.arrays))

    def columns(self) -> list[str]:
        """Those in which some ad has a value."""
        return [self.vocabulary.field_name(field) for field in range(len(self.vocabulary.fields))]

    def all_columns(self) -> list[str]:
        return [*self.columns(), *self.empty_columns]

    def field_of_code(self) -> NDArray[np.int32]:
        """For each of the ads' distinct values, its place among `columns`."""
        values, fields = self.vocabulary.values.stored_keys(), np.zeros(self.code_count, np.int32)
        fields[values.numbers] = values.groups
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

    def record(self, ad: int) -> AdRecord:
        return _decode_record(self.ads.at(ad)[:-1])

    def place(self, ad: int) -> str:
        return f"ad {self.ids.at(ad)!r}"

    def __len__(self) -> int:
        return self.ids.count


def joined(ads: Sequence[bytes]) -> Texts:
    """Ads as a catalog holds them, from each one's JSON."""
    offsets = np.cumsum([0, *(len(ad) + 1 for ad in ads)])
    return Texts(np.frombuffer(b",".join([*ads, b""]), np.uint8), offsets)


def read_bids(cells: Texts, place: AdLocator) -> NDArray[np.float64]:
    bids = parse_numbers(cells)
    if (bad := np.flatnonzero(~((bids >= 0) & (bids <= MAX_BID)))).size:
        cell = quote(cells.at(int(bad[0])))
        raise InputError(f"{place(int(bad[0]))}: a bid must be a number from 0 to {MAX_BID:g}, not {cell}")
    return bids


def _layout(facts: _CatalogFacts) -> Layout:
    return {**_LAYOUT, **_PAUSED_LAYOUT} if facts.has_paused else _LAYOUT


def _pack(facts: _CatalogFacts, arrays: Arrays) -> Container:
    typed = {name: read_only(arrays[name], kind) for name, (kind, _) in _layout(facts).items()}
    return pack("catalog", facts, typed)


def _index_ids(ids: Texts, place: AdLocator) -> HashTable:
    if (empty := np.flatnonzero(np.diff(ids.offsets) == 0)).size:
        raise InputError(f"{place(int(empty[0]))}: the ad has no id")
    keys = canonical(ids)
    try:
        return build_hash_table(Keys(keys.data, keys.offsets[:-1], keys.offsets[1:], np.zeros(ids.count, np.int32)))
    except RepeatedKeyError as repeat:
        cause = f"the id {ids.at(repeat.later)!r} is repeated; it is also at {place(repeat.earlier)}"
        raise InputError(f"{place(repeat.later)}: {cause}") from None


def _covers(starts: NDArray[np.int64], count: int) -> bool:
    return bool(starts[0] == 0 and starts[-1] == count and (np.diff(starts) >= 0).all())
