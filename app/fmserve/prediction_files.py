"""The prediction log's files, for its writer and its reader. docs/loop.md describes them for other tools.

A file is JSON Lines in zstd frames, and a frame holds whole lines. A line is a Prediction, or the CatalogAds that later
lines of the same file refer to, so each file can be shipped, read and deleted by itself.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from msgspec import Raw, Struct

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["FINISHED", "UNFINISHED", "CatalogAds", "ModelScores", "Prediction", "whole_frames", "zstd"]

FINISHED, UNFINISHED = "predictions-*.jsonl.zst", ".predictions-*.jsonl.zst.open"
_READ_BYTES = 1 << 16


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


class CatalogAds(Struct, tag="ads", gc=False):
    catalog: str
    ids: list[str]
    fields: Raw  # A list of objects, one for each id.


def finished_name(unfinished_name: str) -> str:
    return unfinished_name.removeprefix(".").removesuffix(".open")


def whole_frames(file: BinaryIO, size: int) -> Iterator[tuple[bytes, int]]:
    """The lines of each frame within the first `size` bytes, and where it ends. Damage raises zstd.ZstdError."""
    frame, lines, position, unread = zstd.ZstdDecompressor(), [], 0, b""
    while unread or (unread := file.read(min(_READ_BYTES, size - position))):
        lines.append(frame.decompress(unread))
        position += len(unread) - len(frame.unused_data)
        unread = frame.unused_data
        if frame.eof:
            yield b"".join(lines), position
            frame, lines = zstd.ZstdDecompressor(), []
