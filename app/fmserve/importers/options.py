"""What the user says of a trainer's file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fmserve.models.link import LinkName


@dataclass(frozen=True)
class ImportOptions:
    vocabulary: Path | None = None
    link: LinkName | None = None
    normalize: bool | None = None
    field_sizes: Sequence[int] | None = None
    negative_rate: float = 1.0
    check: tuple[Path, Path] | None = None
    kind: str | None = None
    fields: Sequence[str] = ()
    pools: Sequence[str] = ()  # Each is NAME=HOW.
    numeric: Sequence[str] = ()
    linear_numeric: Sequence[str] = ()
    scales: Sequence[str] = ()  # Each is NAME=CENTER,SCALE.
    hasher: str | None = None
    alternate_sign: bool | None = None
    doubles: Sequence[str] = ()
