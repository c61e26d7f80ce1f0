"""The backslash escapes in the TSV of ClickHouse, PostgreSQL and MySQL."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fmserve.features.text.bracketed_lists import unescaped
from fmserve.files import BLOCK_BYTES, MAX_LINE_LENGTH, opened
from fmserve.tables.arrow import TEXT, Array

_NULL = "\\N"
_AFTER_BACKSLASH = re.compile(rb"\\(N[^\t\r\n]?|.?)")
_CERTAIN = {b"'", b"\\", b"N"}
_POSSIBLE = _CERTAIN | {b"0", b"b", b"f", b"n", b"r", b"t", b"v"}  # These also come in paths, such as C:\new\file.


def has_escapes(path: Path) -> bool:
    """Whether every backslash in the file starts an escape, and some of them can hardly be anything else."""
    found: set[bytes] = set()
    with opened(path) as stream:
        while found <= _POSSIBLE and (block := stream.read(BLOCK_BYTES) + stream.readline(MAX_LINE_LENGTH)):
            if b"\\" in block:
                found.update(_AFTER_BACKSLASH.findall(block))
    return found <= _POSSIBLE and bool(found & _CERTAIN) and found != {b"N"}


def without_escapes(cells: Array) -> Array:
    """A null stays as it is written, which training takes for a missing value."""
    is_escaped = pc.and_(pc.match_substring(cells, "\\"), pc.not_equal(cells, _NULL))
    if not is_escaped.true_count:
        return cells
    distinct = cells.filter(is_escaped).dictionary_encode()
    texts = pa.array([unescaped(text) for text in distinct.dictionary.to_pylist()], TEXT)
    return pc.replace_with_mask(cells, is_escaped, texts.take(distinct.indices))
