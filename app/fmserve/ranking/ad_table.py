"""All that is worked out once for a model and a catalog, in one file that every worker maps. No store holds it."""

from dataclasses import dataclass
from typing import BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.compatibility import encode_for_model, given_fields
from fmserve.kernels.compiling import Arrays, Layout, read_only
from fmserve.kernels.hash_table import HashTable
from fmserve.models.container import Container, map_file, pack, read_facts
from fmserve.models.model import Model
from fmserve.ranking.filter.value_index import INDEX_LAYOUT, ValueIndex, build_index
from fmserve.ranking.filter.value_spellings import SPELLINGS_LAYOUT, build_spellings
from fmserve.ranking.search.fm.ads import FmAds
from fmserve.ranking.search.fm.hashed_ads import HashedFmAds
from fmserve.ranking.search.full_scan import CandidateAds, SummedAds
from fmserve.ranking.search.known_ads import KnownAds

_KINDS: dict[str, type[KnownAds]] = {
    "fm_bounds": FmAds,
    "hashed_fm_bounds": HashedFmAds,
    "sums": SummedAds,
    "candidates": CandidateAds,
}


@dataclass(frozen=True)
class AdTable:
    fields: NDArray[np.int32]  # The model's fields that the catalog gives.
    index: ValueIndex
    spellings: HashTable
    arrays: Arrays

    @classmethod
    def of(cls, container: Container) -> Self:
        arrays: Arrays = {name: read_only(array, array.dtype.type) for name, array in container.arrays.items()}
        index = ValueIndex._make(arrays[name] for name in ValueIndex._fields)
        return cls(arrays["fields"], index, HashTable._make(arrays[name] for name in SPELLINGS_LAYOUT), arrays)

    def new_known_ads(self, model: Model) -> KnownAds:
        """The model must be the one that the table was built for."""
        return _KINDS[model.family.ad_scoring](model.family, model.link_function, self.arrays, self.index)


def map_table(file: BinaryIO) -> Container:
    return map_file(file, "table", _layout)


def build_table(model: Model, catalog: Catalog) -> Container:
    """Raises InputError if the catalog does not suit the model, as when a numeric field holds a word."""
    scoring = model.family.ad_scoring
    runs = ((run, encoder.entries) for run, encoder in encode_for_model(catalog, model))
    arrays, order = _KINDS[scoring].prepare(model.family, runs, len(catalog), catalog.bids)
    index = build_index(order, catalog.codes, catalog.code_starts, catalog.field_of_code())
    slots, records = build_spellings(catalog)
    spellings: Arrays = {"spelling_slots": slots, "spelling_records": records}
    return pack("table", scoring, {"fields": given_fields(catalog, model), **index._asdict(), **spellings, **arrays})


def _layout(facts: str) -> Layout:
    return {"fields": (np.int32, 1), **INDEX_LAYOUT, **SPELLINGS_LAYOUT, **_KINDS[read_facts(facts, str)].layout}
