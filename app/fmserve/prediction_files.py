"""The prediction log's files, for its writer and its reader. docs/loop.md describes them for other tools.

A file is JSON Lines in zstd frames, and a frame holds whole lines. A line is a Prediction, or the CatalogAds that later
lines of the same file refer to, so each file can be shipped, read and deleted by itself.
"""

import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import BinaryIO

from msgspec import Raw, Struct

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

FINISHED, UNFINISHED = "predictions-*.jsonl.zst", ".predictions-*.jsonl.zst.open"
LAST_DELETION = "last-deletion.json"
TIME_IN_NAME = "%Y%m%dT%H%M%S.%fZ"
DAY_FOLDER = "%Y-%m-%d"  # In S3, each day's files are in a folder, so that a reader need not list them all.
_READ_BYTES, _PIECE_BYTES = 1 << 16, 1 << 20


class ModelScores(Struct, omit_defaults=True, gc=False):
    model: str
    version: str
    p_click: Raw
    trial: str | None = None  # What tells this trial from others, on both of its sides, whatever their versions.
    is_challenger: bool = False
    share: float | None = None  # The challenger's share of the traffic. Logs of 0.2.0 lack it.


class Prediction(Struct, tag="prediction", omit_defaults=True, gc=False):
    id: str
    time: float
    scores: Sequence[ModelScores]
    unit: str | None = None
    features: Raw = Raw(b"null")
    candidates: Raw = Raw(b"null")
    ads: Raw = Raw(b"null")  # Those asked for, or those that a search found.
    catalog: str | None = None
    log_share: float = 1.0  # The share of the ids that its server logged. Logs of 0.2.0 lack it.


class CatalogAds(Struct, tag="ads", omit_defaults=True, gc=False):
    catalog: str
    ids: list[str]
    fields: Raw  # A list of objects, one for each id.
    bid_field: str = ""  # Which of those fields is the bid, if the catalog says.


class Deletion(Struct):
    """What the folder's size limit deleted last. Both are in seconds since 1970."""

    until: float  # The time of the newest record that it deleted.
    at: float


def finished_name(unfinished_name: str) -> str:
    return unfinished_name.removeprefix(".").removesuffix(".open")


def time_in_name(name: str) -> float | None:
    """When the file was begun, if a server named it."""
    try:
        return datetime.strptime(name.split("-")[1], TIME_IN_NAME).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


def decompressed_pieces(file: BinaryIO, size: int) -> Iterator[tuple[bytes, int]]:
    """What the first `size` bytes hold, a megabyte at most at a time, however far a frame expands.

    With each piece comes the place in the file where the last whole frame ends. Damage raises zstd.ZstdError.
    """
    frame, read_until, whole_until, unread = zstd.ZstdDecompressor(), 0, 0, b""
    while True:
        if frame.needs_input and not unread:
            if not (unread := file.read(min(_READ_BYTES, size - read_until))):
                return
            read_until += len(unread)
        piece, unread = frame.decompress(unread, _PIECE_BYTES), b""
        if frame.eof:
            frame, unread = zstd.ZstdDecompressor(), frame.unused_data
            whole_until = read_until - len(unread)
        yield piece, whole_until
