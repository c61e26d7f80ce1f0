"""The ads that can be scored by id or ranked: one immutable file, which depends on no model."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.ad_columns import AdColumns, AdLocator, Separators, columns_of_records
from fmserve.catalog.ad_json import write_ads
from fmserve.catalog.ad_records import AdRecord, record_of
from fmserve.catalog.id_lookup import find_texts
from fmserve.catalog.value_codes import AdValues, keys_of, number_values, values_of_columns
from fmserve.errors import InputError, ModelError, listed, quote
from fmserve.features.limits import MAX_ROW_ENTRIES
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical, parse_numbers, working_text
from fmserve.features.vocabulary import VOCABULARY_LAYOUT, Vocabulary
from fmserve.kernels.compiling import Arrays, Layout, read_only
from fmserve.kernels.hash_table import ABSENT, HashTable, RepeatedKeyError, build_hash_table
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
_REMOVED_LAYOUT: Layout = {"paused_text": (np.uint8, 1), "paused_offsets": (np.int64, 1)}
_NO_TEXTS = Texts.of([])
_decode_record = msgspec.json.Decoder(AdRecord).decode


class _CatalogFacts(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    code_count: int
    demo: bool
    # Format 1 has none of these.
    empty_columns: tuple[str, ...] = ()
    separators: dict[str, str] = {}
    has_paused: bool = False  # Only in format 2: whether it has the arrays of _REMOVED_LAYOUT.
    # Formats 1 and 2 do not say which columns these are.
    id_column: str | None = None
    bid_column: str | None = None
    empty_string_columns: tuple[str, ...] = ()  # Those of `empty_columns` in which some ad has "".


class Catalog:
    """Every column is a field of the ads, the id and the bid too: a model uses those that it has."""

    source: AdColumns | None = None  # What it was built from, unless it was read from a file or edited.
    paused_ads: NDArray[np.int32] = np.empty(0, np.int32)  # See `pausing`.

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
        self.id_column, self.bid_column = facts.id_column, facts.bid_column
        self.empty_string_columns = facts.empty_string_columns
        self.keeps_empty_strings = container.format >= 3  # Before that, "" in an ad's JSON is an empty cell.
        # Format 2 paused ads by taking them out, and listed their ids here.
        self.removed = Texts(arrays["paused_text"], arrays["paused_offsets"]) if facts.has_paused else _NO_TEXTS

    @classmethod
    def of_columns(cls, ads: AdColumns) -> Self:
        _check_size(ads.count, len(ads.columns))
        ids, bids = ads.ids(), _read_bids(ads)
        columns = {name: column.cleaned(ads.separators.get(name)) for name, column in ads.columns.items()}
        given = {name: columns[name] if name in ads.separators else own.as_given() for name, own in ads.columns.items()}
        with ThreadPoolExecutor(1) as thread:
            written = thread.submit(write_ads, given, ads.count)
            index, values = _index_ids(ids, ads.place), values_of_columns([*columns.values()], ads.count)
        if (long := np.flatnonzero(np.diff(values.starts) > MAX_ROW_ENTRIES)).size:
            raise InputError(f"{ads.place(int(long[0]))}: more than the limit of {MAX_ROW_ENTRIES:,} values in an ad")
        catalog = cls.assemble(ids, written.result(), bids, values, [*columns], ads, index)
        catalog.source = ads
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
        records = [record_of(ad, place(index)) for index, ad in enumerate(ads)]
        columns = columns_of_records(records)
        if unknown := [name for name in lists if name not in columns]:
            raise InputError(f"`lists` names {unknown[0]!r}, and no ad has that field. They have {listed([*columns])}")
        return cls.of_columns(AdColumns(columns, len(records), place, id_field, bid_field, lists, demo=demo).checked())

    @classmethod
    def assemble(
        cls,
        ids: Texts,
        ads: Texts,
        bids: NDArray[np.float64],
        values: AdValues,
        columns: Sequence[str],
        settings: "AdColumns | Catalog",
        index: HashTable | None = None,
    ) -> Self:
        """From parts that are known to be sound. `bids` may be empty."""
        _check_size(ids.count, len(columns))
        index = index or _index_ids(ids, "ad {}".format)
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
            **vocabulary.arrays(),
        }
        empty = tuple(column for column in columns if vocabulary.names.find(column) == ABSENT)
        facts = _CatalogFacts(code_count, settings.demo, empty, dict(settings.separators))
        facts.id_column, facts.bid_column = settings.id_column, settings.bid_column
        keys = {column: b"[{,]%s:" % re.escape(msgspec.json.encode(column)) for column in empty}
        facts.empty_string_columns = tuple(column for column in empty if re.search(keys[column], ads.data.data))
        return cls(pack("catalog", facts, {name: read_only(arrays[name], _LAYOUT[name][0]) for name in _LAYOUT}))

    @classmethod
    def map(cls, file: BinaryIO) -> Self:
        """Map a file without reading its arrays. Use it only if it has been `checked`, here or elsewhere."""
        return cls(map_file(file, "catalog", lambda facts: _layout(read_facts(facts, _CatalogFacts))))

    def checked(self) -> Self:
        self.container.verify()
        self.vocabulary.check(self.code_count)
        spans = ((self.ads.offsets, self.ads.data), (self.ids.offsets, self.ids.data), (self.code_starts, self.codes))
        if not (
            min(self.ids.count, self.removed.count) >= 0
            and all(len(starts) == len(self) + 1 and _covers(starts, len(items)) for starts, items in spans)
            and _covers(self.removed.offsets, len(self.removed.data))
            and self.index.is_sound(len(self), 1)
            and len(self.bids) in (0, len(self))
            and ((self.bids >= 0) & (self.bids <= MAX_BID)).all()
            and ((self.codes >= 0) & (self.codes < self.code_count)).all()
            and self.code_count <= len(self.codes)
        ):
            raise ModelError("its arrays contradict each other")
        return self

    def pausing(self, ids: Texts) -> Self:
        """The same file, with `paused_ads` set to those of these ids that it has. They are never scored or ranked."""
        paused, ads = copy.copy(self), self.find(ids)
        paused.paused_ads = ads[ads != ABSENT]
        return paused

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

    def find(self, ids: Texts) -> NDArray[np.int32]:
        """Each id's ad, or ABSENT."""
        keys, ads = canonical(ids), np.empty(ids.count, np.int32)
        find_texts(working_text(keys.data), keys.offsets, self.index, ads)
        return ads

    def record(self, ad: int) -> AdRecord:
        record = _decode_record(self.ads.at(ad)[:-1])
        return record if self.keeps_empty_strings else {name: cell for name, cell in record.items() if cell}

    def place(self, ad: int) -> str:
        return f"ad {self.ids.at(ad)!r}"

    def __len__(self) -> int:
        return self.ids.count


def _check_size(ads: int, columns: int) -> None:
    if not 0 < ads <= MAX_ADS or columns > MAX_COLUMNS:
        raise InputError(
            f"a catalog has from 1 to {MAX_ADS:,} ads and up to {MAX_COLUMNS:,} columns, not {ads:,} and {columns:,}"
        )


def _read_bids(ads: AdColumns) -> NDArray[np.float64]:
    if ads.bid_column is None:
        return np.empty(0)
    values, codes, *_ = ads.single(ads.bid_column)
    bids = parse_numbers(values)[codes]
    if (bad := np.flatnonzero(~((bids >= 0) & (bids <= MAX_BID)))).size:
        cell = quote(values.at(codes[bad[0]]))
        raise InputError(f"{ads.place(int(bad[0]))}: a bid must be a number from 0 to {MAX_BID:g}, not {cell}")
    return bids


def _layout(facts: _CatalogFacts) -> Layout:
    return {**_LAYOUT, **_REMOVED_LAYOUT} if facts.has_paused else _LAYOUT


def _index_ids(ids: Texts, place: AdLocator) -> HashTable:
    if (empty := np.flatnonzero(np.diff(ids.offsets) == 0)).size:
        raise InputError(f"{place(int(empty[0]))}: the ad has no id")
    try:
        return build_hash_table(keys_of(canonical(ids), 0))
    except RepeatedKeyError as repeat:
        cause = f"the id {ids.at(repeat.later)!r} is repeated; it is also at {place(repeat.earlier)}"
        raise InputError(f"{place(repeat.later)}: {cause}") from None


def _covers(starts: NDArray[np.int64], count: int) -> bool:
    return bool(starts[0] == 0 and starts[-1] == count and (np.diff(starts) >= 0).all())
