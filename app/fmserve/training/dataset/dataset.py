"""A log made ready for descent, from columns or from libsvm's pairs."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import LogColumn, Numeric
from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError, quote
from fmserve.features.vocabulary import Categories, Vocabulary, from_fields
from fmserve.kernels.hash_table import ABSENT
from fmserve.training.checks.leaks import why_leaky
from fmserve.training.checks.times import is_time_of_logging
from fmserve.training.dataset.fields import EncodedColumn, encode, interleave
from fmserve.training.dataset.holdout import Split, split_rows
from fmserve.training.fit.averages import FieldRows
from fmserve.training.fit.descent import Examples
from fmserve.training.fit.prior import Past
from fmserve.training.warm_start.overlap import LogEnds, log_ends, seen_rows
from fmserve.training.warm_start.previous import Memory, WarmStart

_PIECE_ENTRIES = 1 << 22
_TOY_IMPRESSIONS = 1000  # In a smaller log of one field, that field is the whole point, however much it tells.


@dataclass(frozen=True)
class Dataset:
    rows: Examples
    outcomes: Outcomes
    feature_count: int
    split: Split
    summaries: dict[str, str]  # What was made of each column.
    ends: LogEnds | None
    # For a warm start: the previous model, and how many of the rows it has learnt already.
    past: Past | None
    seen_rows: int
    # For columns.
    vocabulary: Vocabulary | None = None
    fields: tuple[FieldRows, ...] = ()
    # For pairs: each feature's row of V, and what its x was divided by for descent.
    row_numbers: NDArray[np.int64] | None = None
    scales: NDArray[np.float32] | None = None


def from_columns(
    columns: list[LogColumn],
    outcomes: Outcomes,
    trusted: Collection[str] = (),
    start: WarmStart | None = None,
    *,
    in_time_order: bool = False,
) -> Dataset:
    """Empties `columns`, so that each one's memory is freed as soon as it is encoded."""
    _check_clicks(outcomes)
    ends = log_ends(columns, outcomes)
    seen = seen_rows(start.previous.recorded.log_ends if start else None, columns, outcomes)
    memory = Memory(start, outcomes, seen) if start else None
    split = split_rows(outcomes, columns, seen, in_time_order=in_time_order)
    impressions, feature_count = outcomes.impressions, 0
    summaries, leaks, kept, fields = {}, [], [], []
    while columns:
        column = columns.pop(0)
        known = memory.field(column.name) if memory else None
        if not known and column.name not in trusted and is_time_of_logging(column):
            encoded = EncodedColumn("left out: it holds the time of logging, which no later request can repeat")
        else:
            encoded = encode(column, impressions, feature_count, known)
        is_new_field = bool(memory and encoded.field and not known)
        summaries[column.name] = "a new field of " * is_new_field + encoded.summary
        if encoded.field:
            if column.name not in trusted and (
                reason := why_leaky(column, encoded.features, outcomes, is_in_use=bool(known))
            ):
                leaks.append(f"column {quote(column.name)} gives the label away: {reason}")
            unseen = encoded.field.rare_row if isinstance(encoded.field, Categories) else None
            fields.append(FieldRows(feature_count, encoded.field.missing_row, unseen))
            kept.append(encoded)
            feature_count += len(encoded.old_rows)
    is_toy = len(kept) == 1 and impressions.sum() < _TOY_IMPRESSIONS
    if leaks and not is_toy:
        raise InputError(
            f"{'; '.join(leaks[:5])}. What is known only after the impression belongs in --ignore. "
            "If requests really have it, name it in --trust"
        )
    if not kept:
        reasons = "".join(f"; {name!r} is {summary}" for name, summary in list(summaries.items())[:5])
        raise InputError(f"no column is left to learn from{reasons}")

    rows, old_rows = interleave(kept, len(impressions)), np.concatenate([encoded.old_rows for encoded in kept])
    vocabulary = from_fields([encoded.field for encoded in kept if encoded.field])
    del kept
    past = memory.past(rows, old_rows, fields) if memory else None
    seen_count = seen.stop - seen.start
    return Dataset(rows, outcomes, feature_count, split, summaries, ends, past, seen_count, vocabulary, tuple(fields))


def from_pairs(
    starts: NDArray[np.int64],
    features: NDArray[np.int32],
    x: NDArray[np.float32],
    outcomes: Outcomes,
    start: WarmStart | None = None,
) -> Dataset:
    """Features are rows of V, and `x` is empty if it is always 1. Overwrites both arrays."""
    _check_clicks(outcomes)
    if not len(features):
        raise InputError("no row has a feature to learn from")
    last_features = [Numeric("last feature", np.where(np.diff(starts) > 0, features[starts[1:] - 1], np.nan))]
    seen = seen_rows(start.previous.recorded.log_ends if start else None, last_features, outcomes)
    memory = Memory(start, outcomes, seen) if start else None
    is_remembered = memory.is_remembered if memory else np.empty(0, bool)
    is_used = np.zeros(max(int(features.max()) + 1, len(is_remembered)), bool)
    is_used[: len(is_remembered)] = is_remembered
    is_used[features] = True
    dense, row_numbers = np.cumsum(is_used, dtype=np.int32) - 1, np.flatnonzero(is_used)
    pieces = [slice(first, first + _PIECE_ENTRIES) for first in range(0, len(features), _PIECE_ENTRIES)]
    # One step size must suit every feature, so none may have an x past 1. The scale goes into the weights afterwards.
    scales = np.ones(len(row_numbers), np.float32)
    for piece in pieces:
        features[piece] = dense[features[piece]]
        if len(x):
            np.maximum.at(scales, features[piece], np.abs(x[piece]))
    for piece in pieces if len(x) else ():
        x[piece] /= scales[features[piece]]
    rows, old_rows = Examples.of(starts, features, x), np.where(row_numbers < len(is_remembered), row_numbers, ABSENT)
    return Dataset(
        rows,
        outcomes,
        len(row_numbers),
        split_rows(outcomes, seen=seen),
        {"features": f"{len(row_numbers):,} in use, numbered up to {row_numbers[-1]:,}"},
        log_ends(last_features, outcomes),
        memory.past(rows, old_rows, scales=scales) if memory else None,
        seen.stop - seen.start,
        row_numbers=row_numbers,
        scales=scales,
    )


def _check_clicks(outcomes: Outcomes) -> None:
    if outcomes.fewest_of_a_kind() < 2:
        raise InputError(
            "training needs at least two clicks and two non-clicks, "
            f"not {outcomes.clicks.sum():,.0f} and {outcomes.non_clicks.sum():,.0f}"
        )
