"""What a worker serves under one name, and the owner of the files behind it."""

import mmap
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from fmserve.logger import logger
from fmserve.models.model import Model
from fmserve.ranking.catalog import Catalog
from fmserve.ranking.table import AdTable, map_table

DEFAULT_NAME = "default"
_STEP_BYTES = 4 << 20
_PAUSE_SECONDS = 0.0005


@dataclass(frozen=True, eq=False)
class Deployment:
    """A swap replaces one reference to this, and a request uses one of these from start to end."""

    name: str
    model: Model
    catalog: Catalog | None
    table: AdTable | None  # The catalog's ads, summed for this model.
    field_slots: Sequence[int]  # Where the metrics count each of the model's fields.


class MappedFiles:
    """Owns the memory of one deployment, from `map` until `close`. Both wait for the kernel: not for the event loop."""

    def __init__(self) -> None:
        self._mappings: list[mmap.mmap] = []

    def map(self, files: Sequence[BinaryIO], field_slots: Sequence[int]) -> Deployment:
        """Map a checked model, and perhaps a catalog and its table. Touches every page, so that no request waits."""
        model, catalog, table = Model.map(files[0]), None, None
        containers = [model.container]
        if len(files) > 1:
            catalog, table_file = Catalog.map(files[1]), map_table(files[2])
            table = AdTable.of(table_file)
            containers += catalog.container, table_file
        self._mappings = [container.mapping for container in containers if container.mapping is not None]
        for mapping in self._mappings:
            pages = np.frombuffer(mapping, np.uint8)
            for start in _paced(mapping):
                pages[start : start + _STEP_BYTES : mmap.PAGESIZE].max()
        return Deployment(DEFAULT_NAME, model, catalog, table, field_slots)

    def close(self) -> None:
        """Call it once no request holds the deployment."""
        for mapping in self._mappings:
            for start in _paced(mapping):
                mapping.madvise(mmap.MADV_DONTNEED, start, _STEP_BYTES)
        try:
            while self._mappings:
                self._mappings.pop().close()
        except BufferError:  # Python never unmaps what an array points to, so this costs memory and never a score.
            logger.error("a replaced file is still in use, and stays mapped until that use ends")


def _paced(mapping: mmap.mmap) -> Iterator[int]:
    """Offsets through a mapping, with a pause before each, since the event loop may need the same core."""
    for start in range(0, len(mapping), _STEP_BYTES):
        time.sleep(_PAUSE_SECONDS)
        yield start
