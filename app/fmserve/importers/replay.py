"""Scores a trainer's own rows with the server's kernels, and compares the result with the trainer's predictions."""

import math
import warnings
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fmserve.errors import IgnoredWarning, InputError, RequestError
from fmserve.files import Progress
from fmserve.importers.trainer_rows import RawRow, RowParser, TrainerRow, parsed_lines, probability
from fmserve.models.family import unnamed_feature
from fmserve.models.model import Model

# Trainers round weights and predictions to six digits, and some sum in float32. A wrong setting is off by far more.
ABSOLUTE_TOLERANCE = 1e-5
RELATIVE_TOLERANCE = 1e-4
_ROWS_AT_ONCE = 128


class _Case(NamedTuple):
    line: int
    row: TrainerRow | RawRow
    expected: float


@dataclass
class Comparison:
    rows: int = 0
    mismatches: int = 0
    largest_difference: float = 0.0
    worst: str = ""


def replay(model: Model, rows: Path, predictions: Path, parse: RowParser, progress: Progress) -> Comparison:
    comparison = Comparison()
    # A request of unknown features alone is refused, where a trainer scores it. A known one with x = 0 adds nothing.
    feature = [model.fields(1)[0].name] if model.has_vocabulary else unnamed_feature(model.family, 0)
    nothing = (*feature, 0.0)
    with closing(_cases(rows, predictions, parse, progress)) as cases:
        while batch := list(islice(cases, _ROWS_AT_ONCE)):
            try:
                with warnings.catch_warnings(action="ignore", category=IgnoredWarning):
                    scores = model.predict(candidates=[*(case.row for case in batch), [nothing]])[:-1]
            except RequestError as error:
                at = int(error.place[1]) if len(error.place) > 1 else 0
                raise InputError(f"{rows}: line {batch[at].line}: {error.cause}") from None
            expected = np.array([case.expected for case in batch])
            differences = np.abs(scores - expected)
            comparison.rows += len(batch)
            comparison.mismatches += int(
                (differences > np.maximum(ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE * expected)).sum()
            )
            if differences[at := int(differences.argmax())] > comparison.largest_difference:
                comparison.largest_difference = float(differences[at])
                comparison.worst = (
                    f"line {batch[at].line} scores {scores[at]:.6g} and the trainer gave {expected[at]:.6g}"
                )
    if not comparison.rows:
        raise InputError(f"{rows}: there are no rows to check")
    return comparison


def _cases(rows: Path, predictions: Path, parse: RowParser, progress: Progress) -> Generator[_Case, None, None]:
    with (
        closing(parsed_lines(rows, parse, progress)) as inputs,
        closing(parsed_lines(predictions, probability)) as outputs,
    ):
        for count, (row, prediction) in enumerate(zip_longest(inputs, outputs)):
            if row is None or prediction is None:
                row_count = count + bool(row) + sum(1 for _ in inputs)
                prediction_count = count + bool(prediction) + sum(1 for _ in outputs)
                raise InputError(
                    f"{rows} has {row_count:,} rows, but {predictions} has {prediction_count:,} predictions"
                )
            if not math.isnan(prediction[1]):
                yield _Case(row[0], row[1], prediction[1])
            elif isinstance(row[1], dict) or any(entry[-1] for entry in row[1]):
                # Only a row of zeros, which xLearn cannot normalise, excuses NaN.
                raise InputError(f"{predictions}: line {prediction[0]}: expected a probability, found NaN")
