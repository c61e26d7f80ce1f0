"""A trainer's own input rows and predictions, read as that trainer means them."""

import math
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from fmserve.errors import InputError, quote
from fmserve.features.text.libsvm import split_libsvm
from fmserve.features.text.texts import Texts
from fmserve.files import Progress, numbered_lines, unwatched

TrainerRow = list[tuple[Any, ...]]  # Each is (feature, x), or (field, row, x).
RawRow = dict[str, Any]
RowParser = Callable[[str], TrainerRow | RawRow | None]  # None stands for a header.
Parsed = TypeVar("Parsed")


def parsed_lines(
    path: Path, parse: Callable[[str], Parsed | None], progress: Progress = unwatched
) -> Generator[tuple[int, Parsed], None, None]:
    for line, text in numbered_lines(path, progress):
        if text.strip(" \t,;") and not text.startswith("#"):
            try:
                parsed = parse(text.strip(" "))
            except InputError as error:
                raise InputError(f"{path}: line {line}: {error}") from None
            if parsed is not None:
                yield line, parsed


def named(text: str) -> TrainerRow:
    """`label name:x name:x …`, as alphaFM reads it."""
    row = split_libsvm(Texts.of([text]))
    if label := row.labels.at(0):
        number(label)
    xs = row.x.tolist()
    for index, x in enumerate(xs):
        if math.isnan(x):
            raise InputError(f"expected feature:number, found {quote(row.words.at(index))}")
    return list(zip(row.features.some(range(len(xs))), xs, strict=True))


def libsvm(text: str) -> TrainerRow:
    """`label row:x row:x …`, in which a repeated row stays two entries."""
    return [(whole(str(name)), x) for name, x in named(text.partition("#")[0])]


def libsvm_summed(text: str) -> TrainerRow:
    """fastFM takes a sparse matrix, which has one cell a row."""
    cells: dict[int | str, float] = {}
    for row, x in libsvm(text):
        cells[row] = cells.get(row, 0.0) + x
    return list(cells.items())


def libsvm_from_one(text: str) -> TrainerRow:
    pairs: TrainerRow = [(int(index) - 1, x) for index, x in libsvm(text)]
    if any(row == -1 for row, _ in pairs):
        raise InputError("found the index 0, and Spark's libsvm rows count from 1")
    return pairs


def libffm(text: str) -> TrainerRow:
    """`label field:row:x field:row:x …`, with or without the label."""
    words = text.partition("#")[0].split()
    if ":" not in words[0]:
        number(words.pop(0))
    entries: TrainerRow = []
    for word in words:
        if len(parts := word.split(":")) != 3:
            raise InputError(f"expected field:row:number, found {quote(word)}")
        entries.append((whole(parts[0]), whole(parts[1]), number(parts[2])))
    return entries


def raw(text: str) -> RawRow:
    """Fields and their values, as a request gives them."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"expected one JSON object of fields a line, found {quote(text)}: {error}") from None


def probability(text: str) -> float:
    """A probability, alone or after alphaFM's label. NaN is what xLearn writes for a row of zeros."""
    words = text.split()
    if len(words) not in (1, 2):
        raise InputError(f"expected a probability, found {quote(text)}")
    p = number(words[-1])
    if p < 0 or p > 1:
        raise InputError(
            f"{quote(words[-1])} is no probability. xLearn writes raw scores without `--sigmoid`, "
            "and a regression model, which fmserve does not serve, always does"
        )
    return p


def number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise InputError(f"expected a number, found {quote(word)}") from None


def whole(word: str) -> int:
    if not (word.isascii() and word.isdigit() and len(word) <= 20):
        raise InputError(f"expected a whole number from 0 up, found {quote(word)}")
    return int(word)
