"""Rows for the values that the original model lacks. They come after its own, and by themselves change no score.

A new value's row starts as a copy of the one that it got while it was unseen. If it got none, the row has only a
weight. Those rows come last, so that a network knows to leave them out of a list's mean.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.features.vocabulary import Vocabulary
from fmserve.kernels.compiling import Arrays
from fmserve.kernels.hash_table import ABSENT, Keys, build_hash_table
from fmserve.models.model import Model
from fmserve.training.correction.log_entries import LogEntries, unseen_rows
from fmserve.training.dataset.kept_values import choose_values, fewest_of_common_value
from fmserve.training.fit.data import total_by_feature
from fmserve.training.fit.descent import Examples
from fmserve.training.trainer import check_size


class ExtendedModel(NamedTuple):
    """The parts of the next model, and where each of the `LogEntries`' values is in it."""

    arrays: Arrays
    vocabulary: Vocabulary
    settings: dict[str, Any]
    own_rows: NDArray[np.int32]  # ABSENT for a value that has none.
    served_rows: NDArray[np.int32]  # Its own, or else the one for its field's unseen values, or else ABSENT.
    changes: dict[str, str]


def with_numbered_rows(model: Model, log: LogEntries) -> ExtendedModel:
    """For a model without a vocabulary, which gets every row up to the log's highest."""
    rows = np.arange(len(log.fields), dtype=np.int32)
    check_size(len(rows), model.V[0].size)
    arrays = _with_copied_rows(model, model.row_count, np.full(len(rows) - model.row_count, ABSENT))
    return ExtendedModel(arrays, model.vocabulary, model.family_settings, rows, rows, {})


def with_named_rows(
    model: Model,
    log: LogEntries,
    original_count: int,
    impressions: NDArray[np.float64],
    remembered: NDArray[np.float32],
    fading: float,
) -> ExtendedModel:
    """Added values come and go by the rule of any warm start. The first `original_count` rows always stay.

    `impressions` are the new ones of each row of the log, and `remembered` the earlier ones of each row of the model.
    """
    stored, vocabulary = model.vocabulary.values.stored_keys(), model.vocabulary
    values = np.append(stored.numbers, np.arange(model.row_count, len(log.fields), dtype=np.int32))
    keys, added = _joined(stored.as_keys(), log.unseen), np.flatnonzero(values >= original_count)
    examples = Examples.of(log.starts, log.values, np.empty(0))
    counts = total_by_feature(examples, len(log.fields), np.arange(len(impressions)), impressions)

    is_kept, changes, least = values < original_count, {}, fewest_of_common_value(impressions.sum())
    added = added[np.argsort(keys.groups[added], kind="stable")]
    fields, firsts = np.unique(keys.groups[added], return_index=True)
    for field, own in zip(fields.tolist(), np.split(added, firsts)[1:], strict=True):
        earlier, new = values[own[own < len(stored)]], values[own[own >= len(stored)]]
        is_kept[own] = choose_values(remembered[earlier], counts[earlier], counts[new], least, fading).is_kept
        gained, forgotten = is_kept[own[len(earlier) :]].sum(), (~is_kept[own[: len(earlier)]]).sum()
        if gained or forgotten:
            summary = f"added categories: {is_kept[own].sum():,} ({gained:,} new, {forgotten:,} forgotten)"
            changes[vocabulary.field_name(field)] = summary

    served_rows, own_rows = np.arange(len(log.fields), dtype=np.int32), np.arange(len(log.fields), dtype=np.int32)
    served_rows[values[added]], own_rows[original_count:] = unseen_rows(model)[keys.groups[added]], ABSENT
    kept = values[added[is_kept[added]]]
    has_vector = served_rows[kept] != ABSENT
    kept = np.append(kept[has_vector], kept[~has_vector])
    arrays = _with_copied_rows(model, original_count, np.where(kept < model.row_count, kept, served_rows[kept]))
    served_rows[kept] = own_rows[kept] = original_count + np.arange(len(kept))

    settings = {name: value for name, value in model.family_settings.items() if name != "vector_rows"}
    if not has_vector.all():
        settings["vector_rows"] = original_count + int(has_vector.sum())
    kept_keys = Keys(keys.text, keys.starts[is_kept], keys.ends[is_kept], keys.groups[is_kept])
    table = build_hash_table(kept_keys, own_rows[values[is_kept]])
    return ExtendedModel(arrays, vocabulary._replace(values=table), settings, own_rows, served_rows, changes)


def _with_copied_rows(model: Model, first_count: int, sources: NDArray[np.integer]) -> Arrays:
    """The model's first rows, and then a copy of each of the `sources`, or zeros for ABSENT."""
    arrays = {name: model.container.arrays[name] for name in model.family.layout}
    for name in ("w", "V"):
        copies = arrays[name][sources]
        copies[sources == ABSENT] = 0
        arrays[name] = np.concatenate([arrays[name][:first_count], copies])
    return arrays


def _joined(first: Keys, second: Keys) -> Keys:
    shift = len(first.text)
    return Keys(
        np.append(first.text, second.text),
        np.append(first.starts, second.starts + shift),
        np.append(first.ends, second.ends + shift),
        np.append(first.groups, second.groups),
    )
