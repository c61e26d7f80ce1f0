"""Impressions for a load test: drawn from a model's vocabulary, or read from a log."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fmserve.errors import InputError
from fmserve.features.vocabulary import END_EDGE, FIRST_EDGE, Vocabulary
from fmserve.models.model import Model

ENTRIES_WITHOUT_VOCABULARY = 39

Row = dict[str, Any] | list[Any]  # Fields and their values, or [feature, x] pairs.


def drawn_rows(model: Model, count: int) -> list[Row]:
    """Seeded. A field's n-th value comes about 1/n as often as its first, as in Zipf's law."""
    random = np.random.default_rng(0)

    def ranks(size: int) -> list[int]:
        return [int(rank) - 1 for rank in (size + 1) ** random.random(count)]

    vocabulary = model.vocabulary
    if not model.has_vocabulary:
        entries = min(model.family.numbered_fields or ENTRIES_WITHOUT_VOCABULARY, model.row_count)
        width = model.row_count // entries
        pairs = [[[entry * width + rank, 1] for rank in ranks(width)] for entry in range(entries)]
        if model.family.numbered_fields:
            pairs = [[[field, *pair] for pair in column] for field, column in enumerate(pairs)]
        return [list(row) for row in zip(*pairs, strict=True)]

    values_of = vocabulary.values.stored_keys().by_group(len(vocabulary.fields))
    columns: dict[str, Sequence[Any]] = {}
    for index, field in enumerate(model.fields()):
        if field.kind != "category":
            columns[field.name] = random.choice(_numbers(vocabulary, index), count).tolist()
        elif len(own := values_of[index]):
            columns[field.name] = [own.text(rank) for rank in ranks(len(own))]
    return [{name: values[row] for name, values in columns.items()} for row in range(count)]


def _numbers(vocabulary: Vocabulary, field: int) -> list[float]:
    """A number in each bucket but the lowest or, for a field without buckets, some between 0 and 1."""
    first, end = vocabulary.fields[field, [FIRST_EDGE, END_EDGE]]
    return vocabulary.edges[first:end].tolist() or [step / 100 for step in range(100)]


def logged_rows(model: Model, count: int, log: Path, columns: Sequence[str] | None) -> list[Row]:
    """The first rows of a log, without the label or any other column that the model lacks."""
    from fmserve.tables import open_table  # It needs the `train` extra, which drawn rows do without.

    table = open_table(log, columns)
    fields = {field.name for field in model.fields()}
    folded = {column.casefold() for column in table.columns}
    for field in fields:
        if field.casefold() in folded:
            table.require(field, "the model")
    known = [column for column in table.columns if column in fields]
    if not known and not table.has_pairs:
        raise InputError(f"{log} has none of the model's fields. {table.describe_columns()}")
    rows: list[Row] = []
    for batch in table.batches():
        wanted = count - len(rows)
        if batch.pairs is None:
            rows += batch.records(known)[:wanted]
        else:
            features = batch.pairs.features.to_pylist() if fields else batch.row_numbers().tolist()
            pairs = [*map(list, zip(features, batch.pairs.x.tolist(), strict=True))]
            rows += (pairs[start:end] for start, end in pairwise(batch.pairs.starts[: wanted + 1]))
        if len(rows) == count:
            break
    if not rows:
        raise InputError(f"{log} has no rows")
    return rows
