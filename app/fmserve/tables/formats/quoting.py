"""How a file of separated cells uses double quotes. Arrow reads on from a stray quote, so this is settled first."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum
from pathlib import Path

import pyarrow.compute as pc

from fmserve.errors import InputError, quote
from fmserve.files import MAX_LINE_LENGTH, count_line_breaks, opened

LINE_BREAK = r"\r\n|\r|\n"
_REST_OF_LINE = re.compile(r"[^\r\n]*")


class Quoting(Enum):
    """Each value is the pattern of a piece between a cell's quotes, with room for more excluded characters."""

    DOUBLED = r'(?:[^"{}]+|"")'  # RFC 4180
    BACKSLASH = r'(?:[^"\\{}]+|\\[^\r\n])'  # Spark
    NONE = ""  # A quote is a character like any other.

    def piece(self, excluded: str = "") -> str:
        return str(self.value.format(excluded))


def has_quotes(path: Path) -> bool:
    with opened(path) as stream:
        return any(b'"' in block for block in iter(lambda: stream.read(1 << 20), b""))


def row_at(line: int, lines: dict[int, str], separators: str) -> str:
    """The row that starts at this line, with the line breaks in its quoted cells. `lines` lacks the blank ones."""
    if '"' not in lines[line]:
        return lines[line]
    text = "\n".join(lines.get(number, "") for number in range(line, max(lines) + 1))
    quoted = "|".join(f'"{quoting.piece()}*+"' for quoting in (Quoting.DOUBLED, Quoting.BACKSLASH))
    row = re.compile(rf"(?:(?<![^{separators}])(?:{quoted}) *(?![^{separators}\n])|[^\n])*")
    return text[: _end_of(row, text, 0)]


def whole_rows(
    blocks: Iterator[tuple[int, str]], quoting: Quoting, separator: str, columns: Sequence[str]
) -> Iterator[tuple[int, str]]:
    """Join blocks of lines so that none ends inside a cell. Raises where the text does not follow `quoting`."""
    if quoting is Quoting.NONE:
        yield from blocks
        return
    edge = rf"[^{separator}\r\n]"
    inside_line, inside = quoting.piece(r"\r\n"), quoting.piece()
    cell_in_line = rf'(?:"{inside_line}*" *|[^"{separator}\r\n]{edge}*|)'
    rows_of_one_line = rf"^(?:{cell_in_line}[{separator}\r\n])*{cell_in_line}$"
    # It stops at a quote that opens a cell, unless that cell ends properly on the same line.
    plain = re.compile(rf'(?:[^"]++|(?<={edge})"|"{inside_line}*+" *(?!{edge}))*+')
    quoted = re.compile(rf'"{inside}*+(" *(?!{edge}))?')
    for line, text in blocks:
        # Arrow passes the usual block several times faster, but cannot say where an unusual one is.
        is_usual = '"' not in text or pc.match_substring_regex(text.encode(), rows_of_one_line).as_py()
        at = len(text) if is_usual else 0
        while (at := _end_of(plain, text, at)) < len(text):
            cell = quoted.match(text, at)
            assert cell is not None
            may_go_on = cell[1] is None and cell.end() == len(text) and len(text) - at < MAX_LINE_LENGTH
            if may_go_on and (more := next(blocks, None)):
                text += more[1]
                continue
            if cell[1] is None or _swallows_a_row(text, at, cell.end(), separator, len(columns)):
                before = re.sub(r'"[^"]*"', "", text[_start_of_line(text, at) : at])
                column = quote(columns[min(before.count(separator), len(columns) - 1)])
                raise InputError(
                    f"line {line + count_line_breaks(text[:at])}: a quote opens in column {column} and is not closed "
                    "at the cell's end. Put the whole cell in quotes, and double the quotes inside it"
                )
            at = cell.end()
        yield line, text


def double_the_quotes(text: str, separator: str) -> str:
    """Rewrite BACKSLASH as DOUBLED. Arrow's own escapes would also change cells that have no quotes, such as `\\N`."""

    def rewrite(cell: re.Match[str]) -> str:
        return (
            re.sub(r'\\(["\\])', lambda escape: escape[1].replace('"', '""'), cell[0]) if "\\" in cell[0] else cell[0]
        )

    return re.sub(rf'(?<![^{separator}\r\n])"{Quoting.BACKSLASH.piece()}*+"', rewrite, text)


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _start_of_line(text: str, at: int) -> int:
    while at and text[at - 1] not in "\r\n":
        at -= 1
    return at


def _swallows_a_row(text: str, start: int, end: int, separator: str, width: int) -> bool:
    """Whether a cell of several lines starts on a line that is a whole row by itself, and runs into another."""
    lines = re.split(LINE_BREAK, text[_start_of_line(text, start) : _end_of(_REST_OF_LINE, text, end)])
    first, *later = (line.count(separator) + 1 for line in lines)
    return first >= width and width in later
