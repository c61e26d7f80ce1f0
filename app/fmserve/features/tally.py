"""Counts of what was scored, made in bulk: the spread of the scores, and unseen and missing values by field."""

import math
from typing import NamedTuple, Self

import numpy as np

from fmserve.features.workspace import Workspace
from fmserve.kernels.compiling import Doubles, Ints, WritableDoubleMatrix, WritableDoubles, inline, read_only

SCORE_EDGES = np.array([1e-4, 2e-4, 5e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9])
UNSEEN, MISSING = range(2)


class Tally(NamedTuple):
    """One thread adds to these arrays. A shared value counts once for each row that it is part of."""

    scores: WritableDoubles  # How many fell up to each of SCORE_EDGES, and past the last; then their sum.
    values: WritableDoubleMatrix  # UNSEEN and MISSING, for each slot.
    slots: Ints  # The slot of each of the model's first fields. Any further fields are not counted.

    @classmethod
    def of_fields(cls, count: int) -> Self:
        return cls(np.zeros(len(SCORE_EDGES) + 2), np.zeros((count, 2)), read_only(np.arange(count), np.int32))


@inline
def count_scores(tally: Tally, p: Doubles, start: int, end: int) -> None:
    """NaN stands for no score."""
    total = 0.0
    for row in range(start, end):
        if math.isnan(p[row]):
            continue
        bucket = 0
        for edge in range(len(SCORE_EDGES)):
            bucket += p[row] > SCORE_EDGES[edge]
        tally.scores[bucket] += 1
        total += p[row]
    tally.scores[len(SCORE_EDGES) + 1] += total


@inline
def count_values(tally: Tally, workspace: Workspace, start: int, end: int, rows: int) -> None:
    """Count a run of entries that is part of `rows` rows. `count_missing` must follow."""
    for index in range(start, end):
        entry = workspace.entries[np.uint64(index)]
        if 0 <= entry.field < len(tally.slots):
            workspace.fields[np.uint32(entry.field)].given_rows += rows * entry.opens_field
            if entry.unseen:
                tally.values[tally.slots[entry.field], UNSEEN] += rows


@inline
def count_missing(tally: Tally, workspace: Workspace, rows: int) -> None:
    for field in range(len(tally.slots)):
        state = workspace.fields[field]
        if not state.in_catalog:
            tally.values[tally.slots[field], MISSING] += rows - state.given_rows
        state.given_rows = 0


@inline
def count_batch(tally: Tally, workspace: Workspace, requests: int, p: Doubles, rows: int) -> None:
    count_scores(tally, p, 0, rows)
    starts = workspace.part_starts
    for index in range(requests):
        context, candidates = workspace.requests[index].first_part, workspace.requests[index].rows
        if candidates > 0:
            count_values(tally, workspace, starts[context], starts[context + 1], candidates)
            count_values(tally, workspace, starts[context + 1], starts[context + 1 + candidates], 1)
            for part in range(context + 1, context + 1 + candidates):
                if workspace.parts[np.uint64(part)].copies:
                    count_values(tally, workspace, starts[part], starts[part + 1], workspace.parts[part].copies)
    count_missing(tally, workspace, rows)
