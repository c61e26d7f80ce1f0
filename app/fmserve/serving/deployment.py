"""What a worker serves at one moment: a model, and perhaps a catalog with its table for that model.

A swap replaces one reference to this, and a request uses one of these from start to end.
"""

import gc
import mmap
import time
from collections.abc import Generator, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from fmserve.errors import RequestError, TooLargeError, UnavailableError
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.workspace import Capacity
from fmserve.models.model import Model
from fmserve.models.scorer import Scorer
from fmserve.ranking.catalog import Catalog
from fmserve.ranking.ranker import Ranker
from fmserve.ranking.table import AdTable, map_table
from fmserve.server.http.json_protocol import PredictBody, RankBody, Ranked, Reply, Scores, encode
from fmserve.serving.counters import Counters

_STEP_BYTES = 4 << 20
_PAUSE_SECONDS = 0.0005


class Deployment:
    def __init__(self, files: Sequence[BinaryIO], field_slots: Sequence[int]) -> None:
        """Map checked files and touch every page, so that no request waits for one. Not for the event loop."""
        self.model = Model.map(files[0])
        self.field_slots = field_slots
        self.catalog: Catalog | None = None
        self.table: AdTable | None = None
        containers = [self.model.container]
        if len(files) > 1:
            self.catalog, table = Catalog.map(files[1]), map_table(files[2])
            self.table = AdTable.of(table)
            containers += self.catalog.container, table
        self.mappings = [container.mapping for container in containers if container.mapping is not None]
        for mapping in self.mappings:
            pages = np.frombuffer(mapping, np.uint8)
            for start in _paced(mapping):
                pages[start : start + _STEP_BYTES : mmap.PAGESIZE].max()


def retire(mappings: list[mmap.mmap]) -> None:
    """Unmap files once their last request is done. Whoever unmaps a large file waits, so not for the event loop."""
    for mapping in mappings:
        for start in _paced(mapping):
            mapping.madvise(mmap.MADV_DONTNEED, start, _STEP_BYTES)
    while mappings:
        try:
            mappings[-1].close()
            mappings.pop()
        except BufferError:
            time.sleep(0.5)
            gc.collect()  # An error's traceback may hold the last reference. All that is old is frozen, so it is quick.


def _paced(mapping: mmap.mmap) -> Iterator[int]:
    """Offsets through a mapping, with a pause before each, since the event loop may need the same core."""
    for start in range(0, len(mapping), _STEP_BYTES):
        time.sleep(_PAUSE_SECONDS)
        yield start


class DataPlane:
    """Turns checked bodies into replies, with scratch space and counters of its own. For one thread at a time."""

    def __init__(self, deployment: Deployment, room: Capacity, counters: Counters) -> None:
        self.deployment = deployment
        self._counters = counters
        self._version = deployment.model.version
        tally = counters.tally(deployment.field_slots)
        self._scorer = Scorer(
            deployment.model.family, deployment.model.link_function, deployment.model.vocabulary, room, tally
        )
        self._ranker, self._catalog_header = None, b""
        if deployment.catalog is not None and deployment.table is not None:
            self._ranker = Ranker(deployment.model, deployment.catalog, deployment.table, room, tally)
            self._catalog_header = f"x-catalog-version: {deployment.catalog.version}\r\n".encode()

    def predict(self, requests: Sequence[PredictBody], most_rows: int) -> list[Reply | RequestError]:
        """Answer the first requests, until they make `most_rows` rows. Either all of them have `ads`, or none."""
        if not requests[0].ads:
            outcomes, header = self._scorer.score(requests, most_rows), b""
        elif self._ranker:
            outcomes, header = self._ranker.score(requests, most_rows), self._catalog_header
        else:
            return [_no_catalog() for _ in requests]
        replies: list[Reply | RequestError] = []
        rows = 0
        for outcome in outcomes:
            if isinstance(outcome, RequestError):
                replies.append(outcome)
                continue
            p_click, ignored, unknown = outcome
            rows += len(p_click)
            if ignored:
                self._counters.ignored[0] += 1
            if unknown:
                self._counters.unknown_ads[0] += len(unknown)
            replies.append(Reply(200, encode(Scores(self._version, p_click, ignored, unknown)), header))
        self._counters.count_batch(len(outcomes), rows)
        return replies

    def rank(self, request: RankBody) -> Generator[None, None, Reply]:
        if self._ranker is None or self.deployment.catalog is None:
            raise _no_catalog()
        if min(request.top, len(self.deployment.catalog)) > MAX_CANDIDATES:
            raise TooLargeError(f"more than the limit of {MAX_CANDIDATES:,} ads", ["top"])
        by_value = request.by == "value"
        ranking = yield from self._ranker.rank(request.features, request.top, by_value, request.exclude, request.where)
        self._counters.ignored[0] += bool(ranking.ignored)
        return Reply(200, encode(Ranked(self._version, *ranking)), self._catalog_header)


def _no_catalog() -> RequestError:
    return UnavailableError("there is no catalog yet: publish one with `fmserve catalog`")
