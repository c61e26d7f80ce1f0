"""libFM's `-save_model` text: up to three sections, each under a marker line. Only counting lines gives n and k."""

from collections.abc import Iterator

import numpy as np

from fmserve.errors import InputError, quote
from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.files import Stream
from fmserve.importers.importer import Importer
from fmserve.importers.options import ImportOptions
from fmserve.importers.text import Lines, model_lines
from fmserve.importers.weights import NEEDS_LINK, ImportedWeights

_MARKERS = _BIAS, _LINEAR, _PAIRS = "#global bias W0", "#unary interactions Wj", "#pairwise interactions Vj,f"


class _MarkedLines:
    """A line's position is its feature, so a blank line may only end a section. With k = 0 all lines are blank."""

    def __init__(self, marker: str, line: int) -> None:
        self.marker = marker
        self.first_line = self.next_line = line + 1
        self.width = 0 if marker == _PAIRS else 1
        self.weights = GrowingArray()
        self.blanks = 0

    def add(self, lines: Lines) -> None:
        self.next_line = lines.start + len(lines.texts)
        filled = len(lines.texts)
        while filled and not lines.texts[filled - 1].strip():
            filled -= 1
        if filled:
            if self.blanks:
                raise InputError(f"line {lines.start - self.blanks}: a blank line stands where weights belong")
            self.width = self.width or len(next(text for text in lines.texts if text.strip()).split())
            self.weights.add(lines.cut(filled)[0].numbers(self.width))
        self.blanks += len(lines.texts) - filled

    def expect(self, rows: int) -> None:
        found = self.weights.rows if self.width else min(self.blanks, rows)
        if found != rows:
            raise InputError(
                f"line {self.first_line + min(found, rows)}: expected {rows:,} line(s) under {self.marker!r}, "
                f"found {found:,}, so the file is cut short or damaged"
            )


def read(stream: Stream, options: ImportOptions) -> ImportedWeights:
    if not (options.link or options.check):  # Said before a long read.
        raise InputError(NEEDS_LINK)
    sections: dict[str, _MarkedLines] = {}
    for marker, lines in _split_at_markers(stream):
        if marker not in sections:
            sections[marker] = _MarkedLines(marker, lines.start - 1)
        sections[marker].add(lines)
    if _PAIRS not in sections:
        line = max((section.next_line for section in sections.values()), default=1)
        raise InputError(f"line {line}: the file ends before {_PAIRS!r}, so it is cut short")

    bias, linear, pairs = (sections.get(marker) for marker in _MARKERS)
    assert pairs
    n = linear.weights.rows if linear else pairs.weights.rows or pairs.blanks
    if not n:
        raise InputError(f"line {(linear or pairs).first_line}: the model has no features, so the file is cut short")
    if bias:
        bias.expect(1)
    pairs.expect(n)
    return ImportedWeights(
        "libFM",
        float(bias.weights.vector()[0]) if bias else 0.0,
        linear.weights.vector() if linear else np.zeros(n, np.float32),
        pairs.weights.vector().reshape(n, pairs.width),
        link=None,
        link_is_fixed=False,
    )


def _split_at_markers(stream: Stream) -> Iterator[tuple[str, Lines]]:
    """Yield runs of lines, each with the marker that it stands under."""
    marker, allowed = "", list(_MARKERS)
    for lines in model_lines(stream):
        for number in [number for number, text in enumerate(lines.texts, lines.start) if "#" in text]:
            before, rest = lines.cut(number - lines.start)
            yield from _under(marker, before)
            marker, lines = rest.texts[0].strip(), rest.cut(1)[1]
            if marker not in allowed:
                raise InputError(f"line {number}: {quote(marker)} is no section that libFM writes at this place")
            allowed = allowed[allowed.index(marker) + 1 :]
        yield from _under(marker, lines)


def _under(marker: str, lines: Lines) -> Iterator[tuple[str, Lines]]:
    if marker:
        yield marker, lines
        return
    for number, text in enumerate(lines.texts, lines.start):
        if text.strip():
            raise InputError(f"line {number}: expected a libFM marker such as {_BIAS!r}, found {quote(text)}")


IMPORTER = Importer(read)
