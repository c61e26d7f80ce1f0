"""Which logged request each outcome belongs to. DuckDB does the work, on disk where memory would not do."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmserve.errors import InputError, listed, quote
from fmserve.features.text.spellings import is_missing_number
from fmserve.features.text.values import canonical, parse_numbers
from fmserve.files import Progress
from fmserve.prediction_files import Prediction
from fmserve.tables import Table, TableRows
from fmserve.tables.arrow import TEXT, Array, from_texts, to_texts
from fmserve.tables.labels import LabelReader, find_label

_MEMORY = "700MB"
_ROWS_AT_ONCE = 1 << 16
NO_CANDIDATE = -1


class MatchedOutcome(NamedTuple):
    """The outcomes that name one ad of one request in the same way."""

    number: int  # Of the request, among all of the log's predictions.
    candidate: int
    ad: str  # Empty if the outcomes give none.
    clicked: bool
    outcomes: int


def open_database(scratch: Path) -> duckdb.DuckDBPyConnection:
    settings: dict[str, Any] = {
        "memory_limit": _MEMORY,
        "threads": 2,  # Each takes memory of its own.
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    database = duckdb.connect(scratch / "join.duckdb", config=settings)
    database.execute("SET enable_progress_bar = false")
    return database


class Matcher:
    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database
        database.execute("CREATE TABLE outcomes (id VARCHAR, candidate INTEGER, ad VARCHAR, clicked BOOLEAN)")
        database.execute("CREATE TABLE requests (id VARCHAR, number BIGINT, content BIGINT)")

    def add_outcomes(self, tables: Sequence[Table], label: str | None, progress: Progress) -> str:
        """Returns the label's name."""
        name = None
        for table in tables:
            columns = {role: _column_named(table, role) for role in ("id", "candidate", "ad")}
            if columns["id"] is None:
                table.require("id", "the request's id")
            found = find_label(table, label, name)
            name, labels = name or found, LabelReader(found)
            for rows in table.batches(progress):
                ids, candidates, ads = (_cells(rows, column) for column in columns.values())
                if (empty := pc.index(ids, "").as_py()) >= 0:
                    raise InputError(f"{rows.place(empty)}: the outcome has no id")
                self._insert("outcomes", ids, _positions(rows, candidates), ads, labels.read(rows))
        assert name is not None
        return name

    def add_requests(self, predictions: Iterable[Prediction], name: str) -> Counter[str]:
        """Take those that this model scored. Returns how many each model did."""
        counts: Counter[str] = Counter()
        ids: list[str] = []
        numbers: list[int] = []
        contents: list[int] = []

        def insert() -> None:
            self._insert("requests", _one_spelling(pa.array(ids, TEXT)), numbers, contents)
            del ids[:], numbers[:], contents[:]

        for number, prediction in enumerate(predictions):
            for scores in prediction.scores:
                counts[scores.model] += 1
                if scores.model == name:
                    ids.append(prediction.id)
                    numbers.append(number)
                    contents.append(hash(b"\n".join((prediction.features, prediction.candidates, prediction.ads))))
            if len(ids) >= _ROWS_AT_ONCE:
                insert()
        insert()
        return counts

    def match(self, skip_ambiguous: bool) -> Counter[str]:
        """Counts what will not be `shown`. Of a request that was sent again, the caller used the last reply."""
        self._database.execute(
            """CREATE TABLE ids AS
            SELECT id, max(number) AS number, count(*) AS times, min(content) <> max(content) AS is_ambiguous
            FROM requests GROUP BY id"""
        )
        ambiguous = self._rows("SELECT id FROM ids SEMI JOIN outcomes USING (id) WHERE is_ambiguous ORDER BY 1 LIMIT 5")
        if ambiguous and not skip_ambiguous:
            raise InputError(
                f"different requests were logged under the same id, so their outcomes could belong to either. Among "
                f"such ids: {listed([name for (name,) in ambiguous])}. Give each request an id of its own, and leave "
                "these out with --skip-ambiguous"
            )
        questions = {
            "repeated requests": "SELECT sum(times - 1) FROM ids WHERE NOT is_ambiguous",
            "requests without an outcome": "SELECT count(*) FROM ids ANTI JOIN outcomes USING (id)",
            "outcomes without a request": "SELECT count(*) FROM outcomes ANTI JOIN ids USING (id)",
            "ambiguous outcomes": "SELECT count(*) FROM outcomes JOIN ids USING (id) WHERE is_ambiguous",
        }
        return Counter({what: self._rows(question)[0][0] or 0 for what, question in questions.items()})

    def shown(self) -> Iterator[MatchedOutcome]:
        """In the order of the log."""
        self._database.execute(
            """CREATE TABLE shown AS SELECT number, candidate, ad, bool_or(clicked) AS clicked, count(*) AS outcomes
            FROM outcomes JOIN ids USING (id) WHERE NOT is_ambiguous GROUP BY ALL"""
        )
        with self._database.cursor() as cursor:
            cursor.execute("SELECT * FROM shown ORDER BY number")
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                yield from map(MatchedOutcome._make, rows)

    def _insert(self, table: str, *columns: Any) -> None:
        self._database.from_arrow(pa.table(list(columns), list(map(str, range(len(columns)))))).insert_into(table)

    def _rows(self, query: str) -> list[tuple[Any, ...]]:
        return self._database.execute(query).fetchall()


def _column_named(table: Table, name: str) -> str | None:
    alike = [column for column in table.columns if column.casefold() == name]
    if len(alike) > 1 and name not in alike:
        raise InputError(f"{table.path}: letter case leaves it unclear which of {listed(alike)} is {quote(name)}")
    return name if name in alike else next(iter(alike), None)


def _cells(rows: TableRows, column: str | None) -> Array:
    return pa.repeat(pa.scalar("", TEXT), len(rows)) if column is None else _one_spelling(rows.single(column))


def _one_spelling(cells: Array) -> Array:
    return from_texts(canonical(to_texts(pc.utf8_trim_whitespace(cells))))


def _positions(rows: TableRows, cells: Array) -> Array:
    texts = to_texts(cells)
    numbers, is_given = parse_numbers(texts), ~is_missing_number(texts)
    is_position = (numbers >= 0) & (numbers < 2**31) & (numbers == np.floor(numbers))
    if (bad := np.flatnonzero(is_given & ~is_position)).size:
        raise InputError(
            f"{rows.place(int(bad[0]))}: `candidate` is a position in the request, counted from 0, "
            f"not {quote(texts.at(int(bad[0])))}. An id in the catalog belongs in a column `ad`"
        )
    return pa.array(np.where(is_given, numbers, NO_CANDIDATE).astype(np.int32))
