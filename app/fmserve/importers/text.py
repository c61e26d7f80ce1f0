"""Text files, a block of lines at a time. NumPy parses the numbers; Python looks at them only to place a fault."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.importers.files import BLOCK_BYTES, Stream, quote
from fmserve.importers.weights import NOT_A_WEIGHT, first_unfit

MAX_LINE_LENGTH = 1 << 22


class Lines(NamedTuple):
    """Consecutive lines without their line breaks. `start` is the number of the first, counted from 1."""

    start: int
    texts: list[str]

    def cut(self, count: int) -> tuple["Lines", "Lines"]:
        return Lines(self.start, self.texts[:count]), Lines(self.start + count, self.texts[count:])

    def labelled(self) -> tuple[list[str], "Lines"]:
        """The first word of each line, and the rest of each."""
        labels = [text.partition(" ")[0] for text in self.texts]
        return labels, Lines(self.start, [text.partition(" ")[2] for text in self.texts])

    def numbers(self, width: int) -> NDArray[np.float64]:
        """A row of `width` weights for each line."""
        table = _parse(self.texts) if self.texts else np.empty((0, width))
        if table is not None and table.shape == (len(self.texts), width) and first_unfit(table) is None:
            return table
        for number, text in enumerate(self.texts, self.start):
            words = text.split()
            if len(words) != width:
                raise InputError(f"line {number}: expected {width} number(s), found {len(words)}: {quote(text)}")
            if not _are_weights(text):
                word = next((word for word in words if not _are_weights(word)), text)
                raise InputError(f"line {number}: {quote(word)} is {NOT_A_WEIGHT}")
        raise InputError(f"line {self.start}: expected {width} number(s) on each line from here")


def _parse(texts: list[str]) -> NDArray[np.float64] | None:
    if not texts[0].strip():  # NumPy warns when it finds no data at all
        return None
    try:
        return np.loadtxt(texts, comments=None, ndmin=2)
    except ValueError:
        return None


def _are_weights(text: str) -> bool:
    table = _parse([text])
    return table is not None and first_unfit(table) is None


def blocks(stream: Stream) -> Iterator[tuple[int, str]]:
    """Yield blocks of whole lines, each with the number of its first. Only the last may lack a final line break."""
    decoded = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
    start = 1
    try:
        while block := decoded.read(BLOCK_BYTES):
            rest = decoded.readline(MAX_LINE_LENGTH)
            block += rest
            try:
                block.encode()
            except UnicodeEncodeError as error:
                line = start + block.count("\n", 0, error.start)
                raise InputError(f"line {line}: the text is not UTF-8") from None
            following = start + block.count("\n")
            if len(rest) == MAX_LINE_LENGTH:
                raise InputError(f"line {following}: a line may hold at most {MAX_LINE_LENGTH:,} characters")
            yield start, block
            start = following
    finally:
        if not stream.closed:
            decoded.detach()


def model_lines(stream: Stream) -> Iterator[Lines]:
    """Yield a model's lines. Trainers end every line, so a last line without a break may have lost digits."""
    for start, block in blocks(stream):
        *texts, unended = block.split("\n")
        if unended.strip():
            raise InputError(
                f"line {start + len(texts)}: the file ends inside this line, so it is cut short: {quote(unended)}. "
                "If the line is whole, end it with a line break"
            )
        yield Lines(start, texts)


def filled_lines(stream: Stream) -> Iterator[Lines]:
    """Yield runs of a model's lines, without the empty lines between them."""
    for start, texts in model_lines(stream):
        begin = 0
        for end in [*(index for index, text in enumerate(texts) if not text), len(texts)]:
            if begin < end:
                yield Lines(start + begin, texts[begin:end])
            begin = end + 1


def each_line(stream: Stream) -> Iterator[tuple[int, str]]:
    """Yield each line that is neither blank nor a comment, with its number."""
    for start, block in blocks(stream):
        for number, text in enumerate(block.split("\n"), start):
            if text.strip(" \t,;") and not text.startswith("#"):
                yield number, text.strip(" \t")
