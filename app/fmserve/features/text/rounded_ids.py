"""Ids that went through a floating-point number, as in a spreadsheet, JavaScript or a pandas column with gaps.

A float keeps 15 to 17 digits. A longer id loses the rest, and then names nothing, or another thing than it did.
"""

import re
from collections.abc import Collection
from decimal import Decimal

from fmserve.errors import InputError, quote

_WITH_EXPONENT = re.compile(r"-?\d([.,]\d+)?[eE]\+\d\d?", re.ASCII)
_LONG_INTEGER = re.compile(r"-?[1-9]\d{15,38}", re.ASCII)
_SPREADSHEET_DIGITS = 15
_BY_CHANCE = 1e-4


def rounded_ids(ids: Collection[str], known: Collection[str] = ()) -> list[str]:
    """Those of a file's ids that went through a float. `known` are sound ids of the same kind, or a sample of them.

    An exponent shows it. So do long integers that are all as a float would leave them, if chance cannot explain that.
    """
    with_exponent = [text for text in ids if _WITH_EXPONENT.fullmatch(text) and text not in known]
    long_ids, long_known = (list(dict.fromkeys(filter(_LONG_INTEGER.fullmatch, texts))) for texts in (ids, known))
    if with_exponent or not long_known or not all(map(_is_as_a_float_leaves_it, long_ids)):
        return with_exponent
    # Sound ids can look so too: those that end in a counter's bits, and all that are too small to lose a digit.
    usual_share = (sum(map(_is_as_a_float_leaves_it, long_known)) + 1) / (len(long_known) + 1)
    return long_ids if usual_share ** len(long_ids) < _BY_CHANCE else []


def rounded_id_error(place: object, text: str) -> InputError:
    return InputError(
        f"{place}: the id {quote(text)} went through a floating-point number, which rounds away its last digits. "
        "Export the ids again, as text"
    )


def _is_as_a_float_leaves_it(text: str) -> bool:
    """Programs write such a float in full, or with zeros after its shortest digits, or after 15 of them."""
    number = float(text)
    return int(text) in (int(number), int(Decimal(repr(number)))) or len(text.strip("-0")) <= _SPREADSHEET_DIGITS
