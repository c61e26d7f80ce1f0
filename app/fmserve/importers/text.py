"""Text files, a block of lines at a time. NumPy parses the numbers; Python looks at them only to place a fault."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.files import Stream, blocks
from fmserve.importers.weights import NOT_A_WEIGHT, first_unfit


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
        for end in [*(index for index, text in enumerate(texts) if not text or text.isspace()), len(texts)]:
            if begin < end:
                yield Lines(start + begin, texts[begin:end])
            begin = end + 1
