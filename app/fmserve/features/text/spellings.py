"""The ways in which one value is ordinarily written, so that a request finds its row however the log spelt it.

They are added to a vocabulary when it is built, and so cost a request nothing.
"""

import re
import unicodedata
from collections.abc import Iterator
from datetime import UTC, datetime, time
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmserve.features.text.text_sets import index_in, joined
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical, number_category
from fmserve.kernels.hash_table import ABSENT

NULL_MARKERS = ("\\N", "NULL", "null", "NaN", "nan", "None")
# As a category, NA is also Namibia.
NUMBER_NULL_MARKERS = (*NULL_MARKERS, "NA", "N/A", "n/a", "<NA>", "#N/A")

# In a larger field a value gains its plainest spelling at most, so that a vocabulary of ids does not multiply.
SMALL_FIELD = 1000
_BOOLEANS = (("true", "false"), ("1", "0"), ("t", "f"))
# Without its point or its sign, `623049e6` is more likely a hexadecimal id.
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30}([eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})")
_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?( ?(Z|UTC|[-+]\d\d(:?\d\d)?))?)?", re.ASCII)
_TIME_OF_DAY = re.compile(r"(\d\d:\d\d:\d\d)\.0+")
# A value that has none of these bytes is written one way. Finding that takes no Python object.
_TELLING_BYTES = np.array([byte in b" \t.+-" or byte > 127 for byte in range(256)])


def means_missing(values: Texts) -> NDArray[np.bool_]:
    """Which of a column's distinct values are the missing value.

    `None` is a word too, and stays one in a column that marks its missing values in another way.
    """
    missing = _is_one_of(values, ("", *(marker for marker in NULL_MARKERS if marker != "None")))
    return missing if missing.any() else _is_one_of(values, ("None",))


def is_missing_number(cells: Texts) -> NDArray[np.bool_]:
    return _is_one_of(cells, ("", *NUMBER_NULL_MARKERS))


def with_spellings(
    values: Texts, rows: ArrayLike, missing_row: int = ABSENT, seen: Texts | None = None
) -> tuple[Texts, NDArray[np.int32]]:
    """A field's canonical values and their rows, followed by their other spellings and by the null markers.

    A spelling is left out if it is a value itself, if two values share it, or if it is among `seen`, which may hold
    all the log's distinct values, the rare ones too.
    """
    rows = np.asarray(rows, np.int32)
    found = [(spelling, rows[index]) for index, spelling in _spellings_in_field(values)]
    spellings = canonical(Texts.of(spelling for spelling, _ in found))
    row_of: dict[str, int] = {}
    for spelling, (_, row) in zip(spellings.some(range(spellings.count)), found, strict=True):
        row_of[spelling] = row if row_of.get(spelling, row) == row else ABSENT
    if seen is not None:
        row_of = _without(row_of, seen)
    row_of |= dict.fromkeys(NULL_MARKERS, missing_row)
    row_of = _without({text: row for text, row in row_of.items() if text and row != ABSENT}, values)
    return joined(values, Texts.of(row_of)), np.append(rows, np.fromiter(row_of.values(), np.int32))


def with_composed_names(names: Texts) -> tuple[Texts, NDArray[np.intp]]:
    """Features' names, followed by the composed form of each whose value is decomposed Unicode.

    Also gives the index of the name that each one stands for.
    """
    indices = _holding(names, names.data > 127)
    index_of: dict[str, int] = {}
    for index, name in zip(indices, names.some(indices), strict=True):
        field, equals, value = name.partition("=")
        if not unicodedata.is_normalized("NFC", value):
            index_of.setdefault(field + equals + unicodedata.normalize("NFC", value), index)
    index_of = _without(index_of, names)
    return joined(names, Texts.of(index_of)), np.append(np.arange(names.count), np.fromiter(index_of.values(), np.intp))


def _spellings_in_field(values: Texts) -> Iterator[tuple[int, str]]:
    """Each spelling, after the index of its value."""
    if values.count > SMALL_FIELD:
        indices = _holding(values, _TELLING_BYTES[values.data])
        for index, value in zip(indices, values.some(indices), strict=True):
            if (plain := _plainest(value)) != value:
                yield index, plain
        return
    texts = values.some(range(values.count))
    booleans = next((pair for pair in _BOOLEANS if set(texts) == set(pair)), None)
    is_zero_padded = len(set(map(len, texts))) == 1 and all(text.isascii() and text.isdigit() for text in texts)
    for index, value in enumerate(texts):
        spellings = [*_usual_spellings(_plainest(value))]
        if booleans:
            spellings += [pair[booleans.index(value)] for pair in _BOOLEANS]
        if is_zero_padded:
            spellings.append(value.lstrip("0") or "0")
        yield from ((index, spelling) for spelling in spellings)


def plain_text(value: str) -> str:
    """Composed Unicode, with ordinary spaces and no padding."""
    return unicodedata.normalize("NFC", value.replace("\N{NO-BREAK SPACE}", " ").strip(" \t"))


def _plainest(value: str) -> str:
    """What a program most likely sends: a JSON number, an ISO time, or else plain text."""
    value = plain_text(value)
    if _DECIMAL.fullmatch(value):
        return number_category(value)
    if whole_seconds := _TIME_OF_DAY.fullmatch(value):
        return whole_seconds[1]
    if moment := _read_time(value):
        return moment.isoformat() if ":" in value else value
    return value


def _usual_spellings(plainest: str) -> Iterator[str]:
    yield plainest
    yield unicodedata.normalize("NFD", plainest)
    if _DECIMAL.fullmatch(plainest):
        yield from _spellings_of_fraction(plainest)
    elif moment := _read_time(plainest):
        yield from _spellings_of_time(moment)


def _spellings_of_fraction(plainest: str) -> Iterator[str]:
    if plainest[-2] == ".":
        yield plainest + "0"  # As money is written.
    number = float(plainest)
    yield repr(number)
    # One program prints a float32 as 0.1, and another widens it first, to 0.10000000149011612.
    narrow = np.float32(number if abs(number) < 2**23 else 0)
    if number in (float(narrow), float(str(narrow))):
        yield from (number_category(str(narrow)), number_category(repr(float(narrow))))


def _read_time(value: str) -> datetime | None:
    if not _TIME.fullmatch(value):
        return None
    try:
        moment = datetime.fromisoformat(re.sub(r" ?(UTC|Z)$", "Z", value))
        if moment.tzinfo:
            moment.astimezone(UTC)  # This overflows at the ends of the calendar.
    except (ValueError, OverflowError):
        return None
    return moment


def _spellings_of_time(moment: datetime) -> Iterator[str]:
    """A time without a zone is taken to be in UTC, as Spark and pandas write it."""
    in_utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    if in_utc.time() == time():
        yield in_utc.date().isoformat()
    precisions = ["microseconds"]
    precisions += ["milliseconds"] * (moment.microsecond % 1000 == 0) + ["seconds"] * (moment.microsecond == 0)
    for separator in " T":
        for precision in precisions:
            yield moment.isoformat(separator, precision)
            yield from (in_utc.isoformat(separator, precision) + zone for zone in ("", "Z", "+00:00"))


def _holding(texts: Texts, is_chosen_byte: NDArray[np.bool_]) -> list[int]:
    """The indices of the texts that hold one of the chosen bytes of `texts.data`."""
    indices = np.unique(np.searchsorted(texts.offsets, np.flatnonzero(is_chosen_byte), "right") - 1)
    return list(indices[(indices >= 0) & (indices < texts.count)].tolist())


def _is_one_of(texts: Texts, words: tuple[str, ...]) -> NDArray[np.bool_]:
    lengths, found = np.diff(texts.offsets), np.zeros(texts.count, bool)
    for word in map(str.encode, words):
        alike = np.flatnonzero(lengths == len(word))
        for at, byte in enumerate(word):
            alike = alike[texts.data[texts.offsets[alike] + at] == byte]
        found[alike] = True
    return found


def _without(numbers: dict[str, int], taken: Texts) -> dict[str, int]:
    """The items whose keys are not among `taken`."""
    is_free = np.ones(len(numbers) + 1, bool)
    is_free[index_in(taken, Texts.of(numbers))] = False
    return dict(compress(numbers.items(), is_free))
