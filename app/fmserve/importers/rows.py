"""A trainer's own input rows and predictions, read as that trainer means them."""

import math
import re
from collections.abc import Callable, Generator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

from fmserve.errors import InputError, quote
from fmserve.features.libsvm import split_libsvm
from fmserve.features.texts import Texts
from fmserve.files import Progress, numbered_lines, unwatched

Pairs = list[tuple[int | str, float]]
RowParser = Callable[[str], Pairs]
Parsed = TypeVar("Parsed")


def parsed_lines(
    path: Path, parse: Callable[[str], Parsed], progress: Progress = unwatched
) -> Generator[tuple[int, Parsed], None, None]:
    for number, text in numbered_lines(path, progress):
        if text.strip(" \t,;") and not text.startswith("#"):
            try:
                yield number, parse(text.strip(" \t"))
            except InputError as error:
                raise InputError(f"{path}: line {number}: {error}") from None


def named(text: str) -> Pairs:
    """`label name:x name:x …`, as alphaFM reads it."""
    row = split_libsvm(Texts.of([text]))
    if label := row.labels.at(0):
        _number(label)
    xs = row.x.tolist()
    for index, x in enumerate(xs):
        if math.isnan(x):
            raise InputError(f"expected feature:number, found {quote(row.words.at(index))}")
    return list(zip(row.features.some(range(len(xs))), xs, strict=True))


def libsvm(text: str) -> Pairs:
    """`label row:x row:x …`, in which a repeated row stays two entries."""
    return [(_whole(str(name)), x) for name, x in named(text.partition("#")[0])]


def libsvm_summed(text: str) -> Pairs:
    """fastFM takes a sparse matrix, which has one cell a row."""
    cells: dict[int | str, float] = {}
    for row, x in libsvm(text):
        cells[row] = cells.get(row, 0.0) + x
    return list(cells.items())


def libsvm_from_one(text: str) -> Pairs:
    pairs: Pairs = [(int(index) - 1, x) for index, x in libsvm(text)]
    if any(row == -1 for row, _ in pairs):
        raise InputError("found the index 0, and Spark's libsvm rows count from 1")
    return pairs


def field_ids(sizes: Sequence[int]) -> RowParser:
    """torchfm's rows: one id a field, counted from 0 within it."""
    first_rows = [0, *accumulate(sizes)]

    def parse(text: str) -> Pairs:
        ids = [_id(cell.strip('" ')) for cell in re.split("[,;\t]", text.rstrip(",;"))]
        if len(ids) != len(sizes):
            raise InputError(f"found {len(ids)} ids, and --field-sizes gives {len(sizes)} fields")
        for field, (id_, size) in enumerate(zip(ids, sizes, strict=True)):
            if id_ >= size:
                raise InputError(f"f{field} has the id {id_}, and --field-sizes gives it ids from 0 to {size - 1}")
        return [(first + id_, 1.0) for first, id_ in zip(first_rows, ids, strict=False)]

    return parse


def probability(text: str) -> float:
    """A probability, alone or after alphaFM's label. NaN is what xLearn writes for a row of zeros."""
    words = text.split()
    if len(words) not in (1, 2):
        raise InputError(f"expected a probability, found {quote(text)}")
    p = _number(words[-1])
    if p < 0 or p > 1:
        raise InputError(
            f"{quote(words[-1])} is no probability. xLearn writes raw scores without `--sigmoid`, "
            "and a regression model, which fmserve does not serve, always does"
        )
    return p


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise InputError(f"expected a number, found {quote(word)}") from None


def _id(cell: str) -> int:
    """`numpy.savetxt` writes ids as floats."""
    number = _number(cell)
    return _whole(str(int(number)) if number.is_integer() else cell)


def _whole(word: str) -> int:
    if not (word.isascii() and word.isdigit() and len(word) <= 20):
        raise InputError(f"expected a whole number from 0 up, found {quote(word)}")
    return int(word)
