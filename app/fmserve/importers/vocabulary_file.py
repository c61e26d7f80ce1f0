"""Vocabulary files: lines of `name<TAB>row`. A block of lines is split as arrays, with no Python object a line."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, faults_in, listed, quote
from fmserve.features.text.growable_arrays import GrowingArray, GrowingTexts
from fmserve.features.text.spellings import with_composed_names
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import parse_numbers
from fmserve.features.vocabulary import MAX_ROWS, Vocabulary, from_names
from fmserve.files import Stage, Stream, blocks, opened
from fmserve.importers.id_fields import IdField, first_rows

# A header is known by its second cell, so that a first entry with a damaged row is never dropped for one.
# Lines of one cell above it are a title.
_HEADER = re.compile(
    r"(?:[^\t\n]*\n){0,10}(?!\d+\t)[^\t\n]*\t[a-z_ -]{0,30}(?:row|index|idx|id|number|position|column)s?\n", re.I
)
_SIGNS_OF_PADDING_OR_QUOTES = ('"', " \n", "\t\n", "\t ", "\n ")


class VocabularyFile(NamedTuple):
    path: Path
    vocabulary: Vocabulary
    rows: NDArray[np.int64]
    lines: NDArray[np.int64]
    unnamed_fields: Sequence[str] = ()  # Those that keep their ids.

    def fitted(self, row_count: int) -> Vocabulary:
        """The vocabulary, if a model with this many rows has all of its rows."""
        past = np.flatnonzero(self.rows >= row_count)
        if not past.size:
            return self.vocabulary
        advice = (
            "The vocabulary seems to count from 1: subtract 1 from each row"
            if self.rows.min() > 0 and self.rows.max() == row_count
            else f"Either this is another model's vocabulary, or the trainer never saw {len(past):,} of its names, "
            "whose lines can go"
        )
        raise InputError(
            f"{self.path}: line {self.lines[past[0]]}: row {self.rows[past[0]]} is past the model's last row, "
            f"{row_count - 1}. {advice}"
        )


def read(path: Path, stage: Stage) -> VocabularyFile:
    with stage("Reading the names") as progress, opened(path, progress) as stream:
        texts, rows, lines, is_ended = _entries(stream)
        _expect_uncut(rows, lines, is_ended)
    return _indexed(path, texts, rows, lines, stage)


def read_ids(path: Path, fields: Sequence[IdField], stage: Stage) -> VocabularyFile:
    """Lines of `name<TAB>id`, counted within the name's own field. A field that no line names keeps its ids."""
    starts = {field.name: (field, start) for field, start in zip(fields, first_rows(fields), strict=False)}
    with stage("Reading the names") as progress, opened(path, progress) as stream:
        texts, rows, lines, is_ended = _entries(stream)
        tables, unnamed = [field.name for field in fields if not field.is_number], dict(starts)
        for index in range(texts.count):
            name = texts.at(index).partition("=")[0]
            if name not in starts or starts[name][0].is_number:
                raise InputError(f"line {lines[index]}: the model has ids for {listed(tables)}, not for {quote(name)}")
            field, start = starts[name]
            if rows[index] >= field.size:
                raise InputError(f"line {lines[index]}: {name} has ids from 0 to {field.size - 1}, not {rows[index]}")
            rows[index] += start
            unnamed.pop(name, None)
        _expect_uncut(rows, lines, is_ended)
    names = GrowingTexts()
    names.add(texts)
    for field, start in unnamed.values():
        names.add(Texts.of(field.name if field.is_number else f"{field.name}={id_}" for id_ in range(field.size)))
        rows = np.append(rows, start + np.arange(field.size))
    indexed = _indexed(path, names.texts(), rows, np.pad(lines, (0, len(rows) - len(lines))), stage)
    return indexed._replace(unnamed_fields=[name for name in tables if name in unnamed])


def _indexed(
    path: Path, texts: Texts, rows: NDArray[np.int64], lines: NDArray[np.int64], stage: Stage
) -> VocabularyFile:
    with stage("Indexing the names") as progress, faults_in(path):
        spelt, origins = with_composed_names(texts)
        vocabulary = from_names(spelt, rows[origins], lambda index: f"line {lines[origins[index]]}")
        progress(1, 1)
    return VocabularyFile(path, vocabulary, rows, lines)


def _entries(stream: Stream) -> tuple[Texts, NDArray[np.int64], NDArray[np.int64], bool]:
    """The names, their rows and their lines, and whether the file ends with a line break."""
    names, rows, lines = GrowingTexts(), GrowingArray(np.int64), GrowingArray(np.int64)
    is_ended = True
    for start, block in blocks(stream):
        if not (is_ended := block.endswith("\n")):
            block += "\n"
        if block.startswith(" ") or any(sign in block for sign in _SIGNS_OF_PADDING_OR_QUOTES):
            block = "\n".join(map(_tidy, block.split("\n")))
        if start == 1 and (header := _HEADER.match(block)):
            start, block = start + header[0].count("\n"), block[header.end() :]
        block_names, block_rows, block_lines = _split(block, start)
        names.add(block_names)
        rows.add(block_rows)
        lines.add(block_lines)
    if not rows.rows:
        raise InputError("the vocabulary has no names. Each line is name<TAB>row")
    return names.texts(), rows.vector(), lines.vector(), is_ended


def _expect_uncut(rows: NDArray[np.int64], lines: NDArray[np.int64], is_ended: bool) -> None:
    """A row number that lost its last digits is nearly always that of another name."""
    if not is_ended and rows[-1] in rows[:-1]:
        raise InputError(
            f"line {lines[-1]}: the file ends inside this line, whose row already has a name, "
            "so it seems cut short. If the line is whole, end it with a line break"
        )


def _tidy(line: str) -> str:
    name, tab, row = line.rstrip(" \t").partition("\t")
    if name.startswith(" "):  # padding. Spaces at the end alone are kept, as a logged value may well have them
        name = name.strip(" ")
    return _unquote(name) + tab + _unquote(row.lstrip(" "))


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _split(block: str, start: int) -> tuple[Texts, NDArray[np.float64], NDArray[np.int64]]:
    """The names, the rows and the line numbers of a block's entries."""
    data = np.frombuffer(block.encode(), np.uint8)
    breaks, tabs = np.flatnonzero(data == ord("\n")), np.flatnonzero(data == ord("\t"))
    lengths = np.diff(breaks, prepend=-1) - 1
    filled = np.flatnonzero(lengths)
    tab_counts = np.diff(np.searchsorted(tabs, breaks), prepend=0)[filled]
    if (tab_counts != 1).any():
        _refuse(block, start, int(filled[(tab_counts != 1).argmax()]), "expected name<TAB>row, with exactly one tab")

    ends = breaks[filled]
    rows = parse_numbers(_spans(data, tabs + 1, ends))
    if not (whole := (rows >= 0) & (rows <= MAX_ROWS) & (rows == np.floor(rows))).all():
        cause = f"expected name<TAB>row, where the row is a whole number from 0 to {MAX_ROWS:,}"
        _refuse(block, start, int(filled[whole.argmin()]), cause)
    return _spans(data, ends - lengths[filled], tabs), rows, start + filled


def _spans(data: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64]) -> Texts:
    lengths = ends - starts
    offsets = np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths)])
    return Texts(data[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])], offsets)


def _refuse(block: str, start: int, index: int, cause: str) -> NoReturn:
    line = block.split("\n")[index]
    raise InputError(f"line {start + index}: {cause}, found {quote(line)}")
