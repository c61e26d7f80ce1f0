"""The steps of a join. The log is read twice: for its ids, and then for the rows that the outcomes name."""

import itertools
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import duckdb

from fmserve.errors import InputError, listed, quote
from fmserve.files import Progress, Stage, save_atomically
from fmserve.loop.join.impressions import Impression, ImpressionFinder
from fmserve.loop.join.joined_log import JoinedLog
from fmserve.loop.join.matcher import Matcher, open_database
from fmserve.loop.join.prediction_log import PredictionLog
from fmserve.loop.trial_statistics import TrialFigures, TrialStatistics, VersionFigures
from fmserve.tables import Table

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1 << 15, 24 << 20


@dataclass(frozen=True)
class JoinOptions:
    name: str  # Of the model whose scores are joined.
    wait_seconds: float
    label: str | None = None
    skip_ambiguous: bool = False


class JoinReport(NamedTuple):
    counts: Counter[str]  # Of what was left out, or came twice.
    versions: list[VersionFigures]  # None of them if nothing was left to write, and then no file was written.
    trials: list[TrialFigures]
    reserved: set[str]
    given_twice: set[str]


def join(folder: Path, outcomes: Sequence[Table], output: Path, options: JoinOptions, stage: Stage) -> JoinReport:
    newest = time.time() - options.wait_seconds
    log = PredictionLog(folder)
    try:
        with tempfile.TemporaryDirectory(prefix="fmserve-join-") as scratch, open_database(Path(scratch)) as database:
            matcher, statistics = Matcher(database), TrialStatistics(database)
            with stage("Reading the outcomes") as progress:
                label = matcher.add_outcomes(outcomes, options.label, progress)
            with stage("Reading the log") as progress:
                models = matcher.add_requests(log.predictions(progress), options.name)
            if options.name not in models:
                raise InputError(
                    f"{folder} holds no score of the model {quote(options.name)}. Choose one of "
                    f"{listed(list(models))} with --name"
                )
            counts, joined = matcher.match(options.skip_ambiguous), JoinedLog(Path(scratch), label, options.name)
            with stage("Joining") as progress:
                for some in _in_batches(_impressions(log, matcher, options, newest, counts, progress)):
                    joined.add(some)
                    statistics.add(some)
            if versions := statistics.versions():
                save_atomically(output, joined.write)
            return JoinReport(counts, versions, statistics.trials(), joined.reserved, joined.given_twice)
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise InputError(f"the join needs more room in the temporary folder (see TMPDIR): {error}") from None


def _impressions(
    log: PredictionLog, matcher: Matcher, options: JoinOptions, newest: float, counts: Counter[str], progress: Progress
) -> Iterator[Impression]:
    finder = ImpressionFinder(log, counts, options.skip_ambiguous)
    predictions = enumerate(log.predictions(progress, with_ads=True))
    for wanted, outcomes in itertools.groupby(matcher.shown(), lambda shown: shown.number):
        prediction = next(prediction for number, prediction in predictions if number == wanted)
        scores = next(scores for scores in prediction.scores if scores.model == options.name)
        for impression in finder.find(prediction, scores, list(outcomes)):
            if impression.time <= newest:
                yield impression
            else:
                counts["young impressions"] += 1
    finder.refuse_counting_from_1()
    progress(1, 1)


def _in_batches(impressions: Iterator[Impression]) -> Iterator[list[Impression]]:
    batch, size = [], 0
    for impression in impressions:
        batch.append(impression)
        size += len(impression.features) + len(impression.candidate)
        if len(batch) == _ROWS_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
