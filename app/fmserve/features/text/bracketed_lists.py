"""A list that was saved as the text of one cell.

Python writes `['a', 'b']`, JSON `["a","b"]`, NumPy `['a' 'b']` or `[1 2]`, Spark `[a, b]` and PostgreSQL `{a,"b c"}`.
"""

import re

# ClickHouse's TSV leaves an apostrophe inside single quotes bare once the file's own escapes are undone.
_ITEM = re.compile(
    r"""\s*+(?: "(?P<double>(?:[^"\\]|\\.)*+)"
              | '(?P<single>(?:[^'\\]|\\.|'(?![,\s]|\Z))*+)'
              | (?P<bare>(?!['"])[^,\[\]{}]*+)(?=,|\Z) )
        (?:\s*+,|\s++|\Z)""",
    re.VERBOSE | re.DOTALL,
)
_NUMBERS_BETWEEN_SPACES = re.compile(r"(?:\s*+[-+]?\d[\d.e+-]*+)++\s*")
_MISSING = ("", "NULL", "null", "None", "nan", "NaN")
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|.)", re.DOTALL)
_CONTROLS = {"0": "\0", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


def items_in_brackets(cell: str) -> list[str] | None:
    """The items without their quotes, less the missing ones. None unless the whole cell is one flat list."""
    cell = cell.strip()
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return None
    inside, items, at = cell[1:-1], [], 0
    if _NUMBERS_BETWEEN_SPACES.fullmatch(inside):
        return inside.split()
    while at < len(inside):
        if (item := _ITEM.match(inside, at)) is None:
            return None
        if item["bare"] is None:
            items.append(unescaped(item["double"] or item["single"] or ""))
        elif item["bare"].strip() not in _MISSING:
            items.append(item["bare"].strip())
        at = item.end()
    return list(filter(None, items))


def unescaped(text: str) -> str:
    """With its backslash escapes undone."""

    def meaning(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)

    if "\\" not in text:
        return text
    # JSON writes a character past U+FFFF as two escapes, which a trip through UTF-16 joins.
    return _ESCAPE.sub(meaning, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
