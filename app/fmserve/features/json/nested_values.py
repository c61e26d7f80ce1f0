"""The rules by which nested values become flat fields, for one value that Python has decoded.

A value belongs to the field that the keys above it name, joined with dots. A list adds nothing to that path, and so
gives a field several values. A boolean is `true` or `false`. Null, [] and {} are no value, and nor
is "" in most models.

For speed, `objects.py` follows these rules on a request's bytes and `tables/nesting.py` on whole columns. A test holds
both to this module.
"""

import math
from collections.abc import Iterator

from fmserve.errors import InputError


def flatten(
    path: str, value: object, most_depth: float = math.inf, depth: int = 0, is_listed: bool = False
) -> Iterator[tuple[str, str | None, bool]]:
    """Each innermost value's path, its text or None, and whether a list holds it. Fractions must be texts already."""
    if depth > most_depth:
        raise InputError(f"it is nested past the limit of {most_depth} levels")
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from flatten(f"{path}.{key}", inner, most_depth, depth + 1, is_listed)
    elif isinstance(value, list) and value:
        for inner in value:
            yield from flatten(path, inner, most_depth, depth + 1, True)
    elif isinstance(value, bool):
        yield path, str(value).lower(), is_listed
    else:
        yield path, str(value) if isinstance(value, str | int) else None, is_listed
