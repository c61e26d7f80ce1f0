"""Which logged request each event belongs to. DuckDB does the work, on disk where memory would not do.

Times are in microseconds here.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmserve.threads import usable_cores

_MEMORY = "700MB"
_MOST_THREADS = 4  # Each needs a part of that memory.
_ROWS_AT_ONCE = 1 << 17
_MOST_RUNS = 1 << 17

# A request that was sent again keeps the time of its first line, so that it falls in one window however late the
# retry came. Its caller used the last reply. A line's number fits in 40 bits.
_MATCH = """
CREATE OR REPLACE TABLE ids AS
SELECT key, (max((time::HUGEINT << 40) + number) & ((1::HUGEINT << 40) - 1))::BIGINT AS number, min(time) AS time,
    count(*) AS times, min(content) <> max(content) AS is_reused, max(weight) AS weight
FROM requests GROUP BY key;
CREATE OR REPLACE TABLE matched AS
SELECT events.* EXCLUDE (key), number, time, is_reused, weight FROM events LEFT JOIN ids USING (key)
"""


class EventRuns(NamedTuple):
    """The shown events in the order of their files, a few at a time."""

    matched: NDArray[np.int64]
    unmatched: NDArray[np.int64]
    covered: NDArray[np.float64]  # How many would have matched if `--log-share` had been 1.
    seconds: NDArray[np.float64]  # The mean time of those that matched, or NaN.


class WindowTotals(NamedTuple):
    """Of the events whose request is in the window. Each pair has the shown events, and then the clicks."""

    events: tuple[int, int]
    of_reused_ids: tuple[int, int]
    counts: Counter[str]
    shown_a_request: float
    most_weight: float  # The most requests that a logged one stands for, in the window or outside it.


def open_database(scratch: Path) -> duckdb.DuckDBPyConnection:
    settings: dict[str, Any] = {
        "memory_limit": _MEMORY,
        "threads": min(usable_cores(), _MOST_THREADS),
        "temp_directory": str(scratch / "duckdb"),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    database = duckdb.connect(config=settings)
    database.execute("SET enable_progress_bar = false")
    return database


def insert(database: duckdb.DuckDBPyConnection, name: str, tables: Iterable[pa.Table]) -> None:
    """Small tables go in together, since each insertion takes a millisecond."""
    waiting, rows = [], 0
    for table in tables:
        waiting.append(table)
        if (rows := rows + len(table)) >= _ROWS_AT_ONCE:
            database.from_arrow(pa.concat_tables(waiting)).insert_into(name)
            waiting, rows = [], 0
    if rows:
        database.from_arrow(pa.concat_tables(waiting)).insert_into(name)


class Matcher:
    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database
        database.execute(
            """CREATE TABLE events (
                ordinal BIGINT, file INTEGER, key VARCHAR, candidate INTEGER, ad VARCHAR, is_shown BOOL, clicked BOOL);
            CREATE TABLE requests (key VARCHAR, number BIGINT, time BIGINT, content BIGINT, weight FLOAT)"""
        )
        self._is_in_window = "false"

    def add_events(self, events: Iterable[pa.Table]) -> None:
        insert(self._database, "events", events)

    def add_requests(self, requests: Iterable[pa.Table]) -> None:
        insert(self._database, "requests", requests)

    def match(self) -> int | None:
        """Returns the data's clock: the time up to which both kinds of event have been seen, if both have."""
        self._database.execute(_MATCH)
        newest = self._row("SELECT max(time) FILTER (is_shown), max(time) FILTER (clicked) FROM matched")
        return None if None in newest else int(min(newest))

    def choose_window(self, start: int, end: int, asked_end: int) -> WindowTotals:
        """`end` is before `asked_end` if not all that was asked for is closed."""
        self._is_in_window = window = f"time >= {start:d} AND time < {end:d}"
        shown, clicks, reused_shown, reused_clicks, young, unmatched, requests_with_events, weight = self._row(
            f"""SELECT count(*) FILTER ({window} AND is_shown), count(*) FILTER ({window} AND NOT is_shown),
                count(*) FILTER ({window} AND is_reused AND is_shown),
                count(*) FILTER ({window} AND is_reused AND NOT is_shown),
                count(*) FILTER (is_shown AND time >= {max(start, end):d} AND time < {asked_end:d}),
                count(*) FILTER (time IS NULL), count(DISTINCT number) FILTER ({window} AND is_shown),
                coalesce(max(weight), 1)
            FROM matched"""
        )
        requests, repeats = self._row(f"SELECT count(*), sum(times - 1) FILTER (NOT is_reused) FROM ids WHERE {window}")
        counts = {
            "young impressions": young,
            "outcomes without a request": unmatched,
            "requests without an outcome": requests - requests_with_events,
            "repeated requests": repeats or 0,
        }
        shown_a_request = shown / requests_with_events if shown else 1
        return WindowTotals((shown, clicks), (reused_shown, reused_clicks), Counter(counts), shown_a_request, weight)

    def logged_ids(self, count: int) -> list[str]:
        return self._column(f"SELECT key FROM requests LIMIT {count:d}")

    def logged_ids_between(self, first: str, last: str) -> list[str]:
        """A fair sample of them."""
        query = "SELECT key FROM ids WHERE key BETWEEN ? AND ? ORDER BY hash(key) LIMIT 1000"
        return [key for (key,) in self._database.execute(query, [first, last]).fetchall()]

    def reused_ids(self) -> list[str]:
        query = f"FROM ids SEMI JOIN events USING (key) WHERE is_reused AND {self._is_in_window}"
        return self._column(f"SELECT key {query} ORDER BY key LIMIT 5")

    def unmatched_ids(self) -> tuple[str | None, str | None]:
        """The id of an event that has no request, and of a request that has no event."""
        event, request = self._row(
            """SELECT (SELECT key FROM events ANTI JOIN ids USING (key) LIMIT 1),
            (SELECT key FROM ids ANTI JOIN events USING (key) LIMIT 1)"""
        )
        return event, request

    def shown_runs(self) -> EventRuns:
        found = self._database.execute(
            f"""SELECT count(time) AS matched, count(*) - count(time) AS unmatched, coalesce(sum(weight), 0) AS covered,
                coalesce(avg(time) / 1e6, 'nan') AS seconds
            FROM matched WHERE is_shown GROUP BY ordinal // (SELECT count(*) // {_MOST_RUNS} + 1 FROM events)
            ORDER BY min(ordinal)"""
        ).fetchnumpy()
        return EventRuns(*(np.asarray(found[name]) for name in EventRuns._fields))

    def wanted_numbers(self) -> Iterator[NDArray[np.int64]]:
        """Of the lines that `events` will name."""
        for batch in self._batches("number", ""):
            yield batch["number"].to_numpy()

    def events(self) -> Iterator[pa.RecordBatch]:
        """Those of the window, in the order of their requests' times."""
        return self._batches("number, time, file, candidate, ad, is_shown, clicked", "ORDER BY time, number")

    def _batches(self, columns: str, order: str) -> Iterator[pa.RecordBatch]:
        query = f"SELECT {columns} FROM matched WHERE {self._is_in_window} AND NOT is_reused {order}"
        with self._database.cursor() as cursor:
            reader: Any = cursor.sql(query).to_arrow_reader(_ROWS_AT_ONCE)
            yield from reader

    def _row(self, query: str) -> tuple[Any, ...]:
        return self._database.execute(query).fetchall()[0]

    def _column(self, query: str) -> list[Any]:
        return [value for (value,) in self._database.execute(query).fetchall()]
