"""The owner of a worker's mapped files. Mapping and unmapping wait for the kernel, so neither is for the event loop."""

import ctypes
import mmap
import time
from collections.abc import Collection, Iterator
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.paused_list import PausedList
from fmserve.logger import logger
from fmserve.models.container import TRAINING_PREFIX
from fmserve.models.model import Model
from fmserve.ranking.ad_table import AdTable, map_table
from fmserve.registry.selection import FileKey
from fmserve.serving.deployment import Deployment
from fmserve.serving.monitoring.status import DeploymentStatus

_STEP_BYTES = 4 << 20
_PAUSE_SECONDS = 0.0005
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.


class MappedFiles:
    """A file is mapped once, however many deployments use it, and whatever else is swapped meanwhile."""

    def __init__(self) -> None:
        self._models: dict[FileKey, Model] = {}
        self._catalogs: dict[FileKey, Catalog] = {}
        self._tables: dict[FileKey, AdTable] = {}
        self._paused: dict[FileKey, PausedList] = {}
        self._mappings: dict[FileKey, mmap.mmap] = {}

    def add(self, key: FileKey, file: BinaryIO) -> None:
        """Map a checked file, and touch every page that a request may read, so that none waits for one."""
        if key.kind == "model":
            self._models[key] = model = Model.map(file)
            container = model.container
        elif key.kind == "catalog":
            self._catalogs[key] = catalog = Catalog.map(file)
            container = catalog.container
        elif key.kind == "paused":
            self._paused[key] = paused = PausedList.map(file)
            container = paused.container
        else:
            container = map_table(file)
            self._tables[key] = AdTable.of(container)
        assert container.mapping
        self._mappings[key] = container.mapping
        for name, array in container.arrays.items():
            if not name.startswith(TRAINING_PREFIX):
                _touch(array.reshape(-1).view(np.uint8))

    def deployment(self, name: str, status: DeploymentStatus) -> Deployment:
        model, catalog, table = self._models[FileKey(status.version)], None, None
        if status.catalog:
            catalog = self._catalogs[FileKey(catalog=status.catalog)]
            table = self._tables[FileKey(status.version, status.catalog)]
            if status.paused:
                catalog = catalog.pausing(self._paused[FileKey(paused=status.paused)].ids())
        return Deployment(name, model, catalog, table, status.field_slots, status.slot)

    def release_all_but(self, keys: Collection[FileKey]) -> list[mmap.mmap]:
        """Give the result to `unmap` once no request holds a deployment of the other files."""
        released = [key for key in self._mappings if key not in keys]
        for key in released:
            for mapped in (self._models, self._catalogs, self._tables, self._paused):
                mapped.pop(key, None)
        return [self._mappings.pop(key) for key in released]


def _touch(content: NDArray[np.uint8]) -> None:
    for start in _paced(len(content)):
        content[start : start + _STEP_BYTES : mmap.PAGESIZE].max()
    content[-1:].sum()  # An array need not start where a page does, so those strides can miss its last page.


def unmap(mapping: mmap.mmap) -> None:
    for start in _paced(len(mapping)):
        mapping.madvise(mmap.MADV_DONTNEED, start, _STEP_BYTES)
    try:
        mapping.close()
    except BufferError:  # Python never unmaps what an array points to, so this costs memory and never a score.
        logger.error("a replaced file is still in use, and stays mapped until that use ends")
    # Each deployment reserves megabytes of scratch space and touches little of it. Unless the space of those that were
    # replaced goes back to the system, glibc hands it out again at other offsets, until every page has been touched.
    if _malloc_trim:
        _malloc_trim(ctypes.c_size_t(0))


def _paced(size: int) -> Iterator[int]:
    """Offsets through `size` bytes, with a pause before each, since the event loop may need the same core."""
    for start in range(0, size, _STEP_BYTES):
        time.sleep(_PAUSE_SECONDS)
        yield start
