"""The steps of a join.

1. Read the events, and scan the log for the ids and times of its requests.
2. Match them by id, and work out how much of the window is closed.
3. In order of time, take the lines of the requests that have events, and turn them into rows on several threads.
4. Write the rows, now that all their columns are known.
"""

import itertools
import math
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmserve.click_logs.columns import JOIN_COLUMNS
from fmserve.errors import InputError, listed, quote
from fmserve.files import Stage, save_atomically, unwatched_stage
from fmserve.loop.join import checks
from fmserve.loop.join.coverage import count_events, find_gaps
from fmserve.loop.join.events import EventReader
from fmserve.loop.join.impressions import Events, Findings, ImpressionFinder
from fmserve.loop.join.joined_log import JoinedLog, Part, save_part
from fmserve.loop.join.joined_rows import FieldRules, joined_rows
from fmserve.loop.join.matcher import Matcher, WindowTotals, insert, open_database
from fmserve.loop.join.options import DEFAULT_LABEL, JoinOptions, microseconds
from fmserve.loop.join.prediction_log import LOOK_BACK_SECONDS, PredictionLog, TakenLines
from fmserve.loop.join.predictions import Predictions
from fmserve.loop.join.report import JoinReport
from fmserve.loop.trial_statistics import TrialStatistics, statistics_rows
from fmserve.tables import Table
from fmserve.tables.arrow import TEXT
from fmserve.tables.sources import Location
from fmserve.threads import map_in_threads

_BYTES_AT_ONCE = 24 << 20  # Of the log's lines.
_LOOK_AHEAD_SECONDS = 600  # How far past the wait the log is read at first, to find both kinds of event there.
_NEVER = 10**12  # In seconds. Later than any request.
_MANY_UNMATCHED_SHARE = 0.2


def join_events(
    log_dir: Location,
    shown: Sequence[Location],
    clicks: Sequence[Location],
    output: Path,
    options: JoinOptions,
    stage: Stage = unwatched_stage,
) -> JoinReport:
    """A row of `shown` is an impression, and a row of `clicks` marks one as clicked. The events tell what is closed."""
    with _started(log_dir, options, stage) as join:
        with stage("Reading the events") as progress:
            shown_files, click_files = (join.reader.open_files(some, join.start) for some in (shown, clicks))
            checks.refuse_shared_files(shown_files, click_files)
            join.reader.require_named_columns(shown_files and shown_files + click_files)
            tables = [(table, False) for table in shown_files] + [(table, True) for table in click_files]
            join.matcher.add_events(join.reader.read_events(tables, progress))
        closed_until = join.match_until_closed()
        checks.refuse_deleted(join.log.deletions, options, closed_until)
        return join.finish(closed_until, options.label or DEFAULT_LABEL, output)


def join_outcomes(
    log_dir: Location, outcomes: Sequence[Table], output: Path, options: JoinOptions, stage: Stage = unwatched_stage
) -> JoinReport:
    """Each outcome is an impression with its label. This machine's clock tells what is closed."""
    closed_until = time.time() - options.wait_seconds
    with _started(log_dir, options, stage) as join:
        with stage("Reading the outcomes") as progress:
            join.reader.require_named_columns(outcomes)
            join.matcher.add_events(join.reader.read_outcomes(outcomes, options.label, progress))
        join.match(join.end + _LOOK_AHEAD_SECONDS)
        return join.finish(closed_until, join.reader.label or DEFAULT_LABEL, output)


@contextmanager
def _started(log_dir: Location, options: JoinOptions, stage: Stage) -> Iterator["_Join"]:
    try:
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fmserve-join-")))
            join = _Join(str(log_dir), options, stage, scratch, stack.enter_context(open_database(scratch)))
            with closing(join.log):
                yield join
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise InputError(f"the join needs more room in the temporary folder (see TMPDIR): {error}") from None


class _Batch(NamedTuple):
    """Some requests, with all of their events."""

    lines: TakenLines
    events: pa.Table


class _JoinedBatch(NamedTuple):
    part: Part
    statistics: pa.Table
    findings: Findings
    left_out: Counter[str]
    given_twice: set[str]
    events: int


class _Join:
    def __init__(
        self,
        log_dir: str,
        options: JoinOptions,
        stage: Stage,
        scratch: Path,
        database: duckdb.DuckDBPyConnection,
    ) -> None:
        self._log_dir, self._options, self._stage, self._database = log_dir, options, stage, database
        self.start = -math.inf if options.start is None else options.start
        self.end = math.inf if options.end is None else options.end
        self.scratch, self.reader, self.matcher = scratch, EventReader(options.columns, scratch), Matcher(database)
        self.log = PredictionLog(log_dir, options.name, (self.start, self.end), scratch)
        self._findings, self._given_twice = Findings(), set[str]()

    def match(self, until: float) -> int | None:
        with self._stage("Reading the log") as progress:
            self.matcher.add_requests(self.log.scan(until, progress))
        return self.matcher.match()

    def match_until_closed(self) -> float | None:
        """Read on past the window until the events show that it is closed. Returns the end of what is closed."""
        goal = max([self.end, *(deletion.until for deletion in self.log.deletions)])
        until, step = goal + self._options.wait_seconds, _LOOK_AHEAD_SECONDS
        while True:
            clock = self.match(until + step)
            closed_until = None if clock is None else (clock - microseconds(self._options.wait_seconds) + 1) / 1e6
            if self.log.scanned_until == math.inf or (closed_until is not None and closed_until > goal):
                return closed_until
            until, step = self.log.scanned_until, 4 * step

    def finish(self, closed_until: float | None, label: str, output: Path) -> JoinReport:
        options = self._options
        self._check_ids_and_names(label)
        end = None if closed_until is None else max(min(self.end, closed_until), self.start)
        bounds = (self.start, self.start if end is None else end, self.end)
        totals = self.matcher.choose_window(*(microseconds(min(max(bound, -_NEVER), _NEVER)) for bound in bounds))
        self._note_reused_ids(totals)

        rules = FieldRules(label, options.columns.ad or "ad", frozenset(options.model_fields))
        joined, statistics = JoinedLog(rules), TrialStatistics(self._database)
        insert(self._database, statistics.TABLE, self._join_batches(joined, rules, totals))
        checks.refuse_late_clicks(self._findings, self.reader.files)
        notes = checks.check_positions(self._findings) + self._notes(closed_until)
        if joined.rows:
            with self._stage("Writing") as progress:
                save_atomically(output, lambda file: joined.write(file, progress))

        counts = totals.counts + self._findings.counts
        counts["ambiguous outcomes"] = self._findings.ambiguous.total()
        counts["outcomes without an id"] = self.reader.without_id
        in_time = count_events(self.matcher.shown_runs(), self.start - LOOK_BACK_SECONDS)
        if in_time and (options.start is not None or options.end is not None):  # The other hours' events match nothing.
            in_window = (count for count in in_time if count.end > self.start and count.start < self.end)
            counts["outcomes without a request"] = sum(count.unmatched for count in in_window)
        if counts["outcomes without a request"] > _MANY_UNMATCHED_SHARE * sum(totals.events):
            notes += checks.compare_ids(*self.matcher.unmatched_ids())
        versions = statistics.versions()
        return JoinReport(
            impressions=joined.rows,
            clicks=sum(version.clicks for version in versions),
            end=end,
            counts=+counts,
            left_out_fields=joined.left_out,
            log_gaps=[] if end is None or end == self.start else find_gaps(in_time, self.start, end, totals),
            deleted_until=max(
                (gone.until for gone in self.log.deletions if gone.until >= self.start > -math.inf), default=None
            ),
            notes=notes,
            versions=versions,
            trials=statistics.trials(),
        )

    def _check_ids_and_names(self, label: str) -> None:
        name, models = self._options.name, self.log.models
        if label in JOIN_COLUMNS:
            raise InputError(f"the joined log has a column {quote(label)} of its own, so the label needs another name")
        if models and name not in models and self.reader.files:
            raise InputError(
                f"{self._log_dir} holds no score of the model {quote(name)} for these events, only of "
                f"{listed(sorted(models))}. Choose one with --name, or have callers name this one in `models`"
            )
        checks.refuse_rounded_ids(self.reader.files, self.matcher)

    def _note_reused_ids(self, totals: WindowTotals) -> None:
        for is_shown, count in zip((True, False), totals.of_reused_ids, strict=True):
            if count:
                self._findings.ambiguous[is_shown] = count
                self._findings.examples[f"ambiguous {is_shown}"] = (
                    "different requests were logged under the same id, so their outcomes could belong to either. "
                    f"Among such ids: {listed(self.matcher.reused_ids())}. Give each request an id of its own"
                )
        checks.refuse_ambiguous(self._findings, totals.events, self._options.most_ambiguous_share)

    def _notes(self, closed_until: float | None) -> list[str]:
        notes = []
        if not self.log.models:
            hours = "" if self.start == -math.inf and self.end == math.inf else " for these hours"
            notes.append(
                f"{self._log_dir} holds no prediction{hours}. A server logs only the requests that have an `id`."
            )
        elif closed_until is None:
            notes.append("Nothing is closed, as no logged request has been seen in --shown, or none in --clicks.")
        if unfinished := self.reader.unfinished:
            notes.append(
                f"Passed over the unfinished last line of {len(unfinished):,} file(s), such as {unfinished[0]}."
            )
        if names := listed(sorted(self._given_twice)):
            notes.append(f"A request and its ad both gave these, and the request's were kept: {names}.")
        return notes

    def _join_batches(self, joined: JoinedLog, rules: FieldRules, totals: WindowTotals) -> Iterator[pa.Table]:
        """Adds the rows to `joined`, and yields what the statistics need of them."""
        has_only_clicks = np.array([file.has_only_clicks for file in self.reader.files], bool)
        sizes = self.log.expect(self.matcher.wanted_numbers())
        batches = (_Batch(self.log.take(numbers), events) for numbers, events in _by_size(self.matcher.events(), sizes))
        done = 0
        with self._stage("Joining") as progress:
            for batch in map_in_threads(lambda batch: self._join_batch(batch, rules, has_only_clicks), batches):
                joined.add(batch.part, batch.left_out)
                self._findings.add(batch.findings)
                self._given_twice |= batch.given_twice
                checks.refuse_ambiguous(self._findings, totals.events, self._options.most_ambiguous_share)
                progress(done := done + batch.events, sum(totals.events))
                yield batch.statistics
            progress(1, 1)

    def _join_batch(self, batch: _Batch, rules: FieldRules, has_only_clicks: NDArray[np.bool_]) -> _JoinedBatch:
        """It runs on a thread of its own."""
        lines, table = batch
        table = table.filter(lines.is_present[_request_indices(table["number"].to_numpy())])
        column = {name: table[name].to_numpy() for name in table.column_names if name != "ad"}
        indices, ads = _request_indices(column["number"]), table["ad"].combine_chunks().cast(TEXT)
        events = Events(indices, column["file"], column["candidate"], ads, column["is_shown"], column["clicked"])
        requests, times = Predictions(lines.values, self._options.name), np.zeros(len(lines.values), np.int64)
        times[indices] = column["time"]
        finder = ImpressionFinder(requests, events, rules.ad_field)
        impressions = finder.find(has_only_clicks)
        rows = joined_rows(requests, times, impressions, lines.catalogs, self._options.name, rules)
        finder.findings.counts["impressions sent as pairs"] = len(impressions.request) - len(rows.ours)
        finder.findings.counts["deleted requests"] = int((~lines.is_present).sum())
        statistics = statistics_rows(rows.ours, rows.ours[rules.label].to_numpy(), rows.clusters)
        part = save_part(rows, self.scratch, finder.findings.counts)
        return _JoinedBatch(part, statistics, finder.findings, rows.left_out, rows.given_twice, len(batch.events))


def _request_indices(numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count the requests from 0. The events of one request follow each other."""
    return np.cumsum(np.diff(numbers, prepend=numbers[:1]) != 0)


def _by_size(
    batches: Iterable[pa.RecordBatch], sizes: NDArray[np.int32]
) -> Iterator[tuple[NDArray[np.int64], pa.Table]]:
    """Regroup the events, so that a group has all the events of its requests, whose lines are not too large together.

    Each group comes with the numbers of those lines.
    """
    rest = None
    for batch in batches:
        events = pa.Table.from_batches([batch] if rest is None else [*rest[1].to_batches(), batch])
        numbers = events["number"].to_numpy()
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        cuts = np.flatnonzero(np.diff(sizes[numbers[starts]].cumsum() // _BYTES_AT_ONCE, prepend=-1))
        for first, end in itertools.pairwise(cuts):
            yield numbers[starts[first:end]], events[starts[first] : starts[end]]
        if len(cuts):  # The last request may have more events in the next batch.
            rest = numbers[starts[cuts[-1] :]], events[starts[cuts[-1]] :]
    if rest is not None:
        yield rest
