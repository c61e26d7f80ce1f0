"""A log made ready for descent, from columns or from libsvm's pairs."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import LogColumn
from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError, quote
from fmserve.features.vocabulary import Categories, Vocabulary, from_fields
from fmserve.kernels.hash_table import ABSENT
from fmserve.training.checks import left_out
from fmserve.training.checks.leaks import why_leaky
from fmserve.training.dataset.fields import EncodedColumn, make_field, to_examples
from fmserve.training.dataset.holdout import Split, split_rows
from fmserve.training.fit.averages import FieldRows
from fmserve.training.fit.descent import Examples
from fmserve.training.fit.prior import Prior
from fmserve.training.warm_start.fingerprints import LogEnds, last_features, log_ends
from fmserve.training.warm_start.warm_start import WarmStart

_PIECE_ENTRIES = 1 << 22
_TOY_IMPRESSIONS = 1000  # In a smaller log of one field, that field is the whole point, however much it tells.


@dataclass(frozen=True)
class Dataset:
    rows: Examples
    outcomes: Outcomes
    feature_count: int
    split: Split
    summaries: dict[str, str]  # What was made of each column.
    changes: dict[str, str]  # For a warm start, the summaries of the fields that it changes.
    ends: LogEnds | None
    # For a warm start: what the previous model taught, and which of the rows it has learnt already.
    prior: Prior | None
    is_learnt: NDArray[np.bool_]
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
    ends, is_learnt = log_ends(columns, outcomes), start.is_learnt if start else np.zeros(len(outcomes.clicks), bool)
    split = split_rows(outcomes, columns, is_learnt, in_time_order=in_time_order)
    impressions, feature_count = outcomes.impressions, 0
    summaries, leaks, kept, fields = {}, [], [], []
    while columns:
        column = columns.pop(0)
        known = start.previous.field(column.name, start.is_remembered) if start else None
        reason = None if known or column.name in trusted else left_out.by_time(column)
        encoded = EncodedColumn(reason) if reason else make_field(column, impressions, feature_count, known)
        is_new_field = bool(start and encoded.field and not known)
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

    rows, old_rows = to_examples(kept, len(impressions)), np.concatenate([encoded.old_rows for encoded in kept])
    vocabulary = from_fields([encoded.field for encoded in kept if encoded.field])
    del kept
    prior = start.prior(rows, old_rows, fields) if start else None
    return Dataset(
        rows, outcomes, feature_count, split, summaries, {}, ends, prior, is_learnt, vocabulary, tuple(fields)
    )


def from_pairs(
    starts: NDArray[np.int64],
    features: NDArray[np.int32],
    x: NDArray[np.float32],
    outcomes: Outcomes,
    start: WarmStart | None = None,
) -> Dataset:
    """Features are rows of V, and `x` is empty if it is always 1. Overwrites both arrays."""
    ends = log_ends(last_features(starts, features), outcomes)
    is_learnt = start.is_learnt if start else np.zeros(len(outcomes.clicks), bool)
    is_remembered = start.is_remembered if start else np.empty(0, bool)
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
    split = split_rows(outcomes, is_learnt=is_learnt)
    summaries = {"features": f"{len(row_numbers):,} in use, numbered up to {row_numbers[-1]:,}"}
    prior = start.prior(rows, old_rows, scales=scales) if start else None
    return Dataset(
        rows,
        outcomes,
        len(scales),
        split,
        summaries,
        {},
        ends,
        prior,
        is_learnt,
        row_numbers=row_numbers,
        scales=scales,
    )
