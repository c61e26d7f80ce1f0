"""Some impressions as rows of the joined log, with their fields as the requests and the catalog gave them."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.click_logs.columns import AD, BID_FIELD, ID, JOIN_COLUMNS, TIME, UNIT
from fmserve.loop.join.impressions import Impressions, first_given, named_in
from fmserve.loop.join.predictions import LoggedCatalog, Predictions
from fmserve.tables.arrow import TEXT, TEXT_LIST, Array
from fmserve.tables.nesting import FlatColumns, SparseColumn
from fmserve.tables.table import MAX_COLUMNS

# Callers choose the keys, and every column costs its readers memory for every row. So of the fields that are in less
# than some share of the rows, only so many get a column.
_MOST_FIELDS_UNDER_SHARE = {0.01: 200, 0.5: 2000, math.inf: MAX_COLUMNS - len(JOIN_COLUMNS) - 1}


class FieldRules(NamedTuple):
    label: str
    ad_field: str
    model_fields: Collection[str]

    def is_reserved(self, name: str) -> bool:
        return not name or name in JOIN_COLUMNS or name.casefold() == self.label.casefold()

    def too_rare(self, rows_with: Mapping[str, int], rows: int, weights: Mapping[str, float]) -> set[str]:
        """The fields past the limits. The lightest go first, and those of equal weight go together."""
        left_out: set[str] = set()
        for share, most in _MOST_FIELDS_UNDER_SHARE.items():
            rare = [name for name, count in rows_with.items() if count < share * rows and name not in left_out]
            if len(rare) > most:
                heaviest_left_out = sorted((weights[name] for name in rare), reverse=True)[most]
                left_out |= {name for name in rare if weights[name] <= heaviest_left_out}.difference(self.model_fields)
        return left_out


class JoinedRows(NamedTuple):
    ours: pa.Table  # JOIN_COLUMNS, and then the label.
    fields: dict[str, SparseColumn]
    clusters: NDArray[np.int64]  # Equal for the impressions of one unit, or of one request that has none.
    left_out: Counter[str]  # The rows of each key that gets no column.
    given_twice: set[str]  # The fields that a request and its ad both gave.


def joined_rows(
    requests: Predictions,
    times: NDArray[np.int64],
    impressions: Impressions,
    catalogs: Mapping[str, LoggedCatalog],
    model: str,
    rules: FieldRules,
) -> JoinedRows:
    """Impressions that were sent as pairs have no columns, and are left out."""
    chosen, positions = impressions.request, impressions.position
    (shared, is_pairs), candidates = requests.features(chosen), requests.candidates(chosen, positions)
    if (is_pairs := is_pairs | candidates.is_pairs).any():
        return joined_rows(requests, times, impressions.take(np.flatnonzero(~is_pairs)), catalogs, model, rules)
    of_ads, ads = candidates.columns, requests.ad_ids(chosen, positions)
    bid_fields = requests.add_catalog_fields(of_ads, chosen, ads, catalogs)
    names = [named_in(columns, rules.ad_field) for columns in (of_ads, shared) if rules.ad_field in columns.names]
    if candidates.digests.any():
        names.append(
            pa.array(candidates.digests.view(np.uint64), mask=candidates.digests == 0).cast(TEXT).fill_null("")
        )
    ids, units = requests.lines["id"].take(chosen), requests.lines["unit"].take(chosen)
    unit_texts, shares = units.texts(), requests.of_scores("share").take(chosen).numbers()
    ours = {
        ID: ids.texts(),
        TIME: pa.array(times[chosen], pa.timestamp("us", "UTC")),
        UNIT: unit_texts,
        AD: first_given(ads, impressions.ad, *names),
        BID_FIELD: bid_fields,
        "_model": pa.repeat(pa.scalar(model, TEXT), len(chosen)),
        "_version": requests.of_scores("version").take(chosen).texts(),
        "_p_click": impressions.p_click,
        "_trial": requests.of_scores("trial").take(chosen).texts(),
        "_is_challenger": pc.equal(requests.of_scores("is_challenger").take(chosen).texts(), "true"),
        "_share": pa.array(shares, mask=np.isnan(shares)),
        rules.label: impressions.clicked.astype(np.int8),
    }
    clusters = np.where(pc.equal(unit_texts, ""), ~ids.digests(), units.digests())
    fields, left_out, given_twice = _fields(shared, of_ads, len(chosen), rules)
    return JoinedRows(pa.table(ours), fields, clusters, left_out, given_twice)


def _fields(
    shared: FlatColumns, of_ads: FlatColumns, row_count: int, rules: FieldRules
) -> tuple[dict[str, SparseColumn], Counter[str], set[str]]:
    rows_of = {name: shared.rows_of(name) for name in shared.names}
    in_both = rows_of.keys() & of_ads.names
    for name in of_ads.names:
        rows_of[name] = np.union1d(rows_of[name], of_ads.rows_of(name)) if name in in_both else of_ads.rows_of(name)
    counts = {name: len(rows) for name, rows in rows_of.items()}
    left_out = set(filter(rules.is_reserved, counts))
    if len(counts) > min(_MOST_FIELDS_UNDER_SHARE.values()):
        # A row shares its weight among its keys, so a request with thousands of them pushes no other's key out.
        widths = np.bincount(np.concatenate(list(rows_of.values())))
        weights = {name: float((1 / widths[rows]).sum()) for name, rows in rows_of.items()}
        left_out |= rules.too_rare(counts, row_count, weights)
    fields, given_twice, in_shared = {}, set(), set(shared.names)
    for name in (name for name in rows_of if name not in left_out):
        if name in in_both:
            fields[name], is_twice = _merged(shared.sparse_column(name), of_ads.sparse_column(name), rows_of[name])
            given_twice |= {name} if is_twice else set()
        else:
            fields[name] = (shared if name in in_shared else of_ads).sparse_column(name)
    return fields, Counter({name: counts[name] for name in left_out}), given_twice


def _merged(shared: SparseColumn, of_ads: SparseColumn, rows: NDArray[np.int64]) -> tuple[SparseColumn, bool]:
    """Both can have a value only in a field that the model lacked. The request's is the one that was sent."""
    is_lists = TEXT_LIST in (shared.cells.type, of_ads.cells.type)
    first, second = (
        spread(as_lists(column.cells) if is_lists else column.cells, np.searchsorted(rows, column.rows), len(rows))
        for column in (shared, of_ads)
    )
    is_shared = _is_given(first) | second.is_null().to_numpy(zero_copy_only=False)
    return SparseColumn(rows, pc.if_else(is_shared, first, second)), bool((_is_given(first) & _is_given(second)).any())


def spread(cells: Array, places: NDArray[np.int64], count: int) -> Array:
    """`count` cells, which are null except at these places."""
    if len(places) == count:
        return cells
    indices = np.full(count, -1, np.int32)
    indices[places] = np.arange(len(places))
    return cells.take(pa.array(indices, mask=indices < 0))


def as_lists(cells: Array) -> Array:
    """For a field that has several values in some other row."""
    if cells.type == TEXT_LIST:
        return cells
    is_given = _is_given(cells)
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(is_given)), cells.filter(is_given))


def _is_given(cells: Array) -> NDArray[np.bool_]:
    lengths = pc.binary_length(cells) if cells.type == TEXT else pc.list_value_length(cells)
    return np.asarray(lengths.fill_null(0)) > 0
