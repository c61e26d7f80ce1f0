"""Turns answered requests into the log's lines. It runs on the event loop, and never waits."""

import asyncio
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.catalog.catalog import Catalog
from fmserve.kernels.decimals import encode_json
from fmserve.prediction_files import CatalogAds, ModelScores, Prediction
from fmserve.serving.monitoring.counters import LOG_TOO_SLOW, Counters
from fmserve.serving.prediction_log.writer import Chunk, Writer
from fmserve.serving.requests import PredictRequest, RankRequest, Scores, ScoringRequest, VersionedRequest
from fmserve.serving.settings import Settings

_CHUNK_BYTES = 256 << 10  # Small enough to be compressed while it is still in the processor's cache.
_FLUSH_SECONDS = 0.2
_MOST_WAITING_BYTES = 64 << 20
_LARGEST_FILE_BYTES = 512 << 20  # Before compression.
_ABSENT = Raw(b"null")
_encoder = msgspec.json.Encoder()


def is_sampled(request_id: str, share: float) -> bool:
    """The same on every worker and replica, and an id that is in a smaller share is in every larger one."""
    return zlib.crc32(request_id.encode()) * 0x9E3779B1 & 0xFFFFFFFF < share * 2**32


class Recorder:
    def __init__(self, folder: Path, settings: Settings, counters: Counters) -> None:
        self._share, self._file_seconds, self._counts = settings.log_share, settings.log_file_seconds, counters.log
        most_bytes = int(settings.log_max_mb * 1e6)
        self._file_bytes = min(_LARGEST_FILE_BYTES, most_bytes // (8 * settings.workers))
        self._chunk_bytes = min(_CHUNK_BYTES, self._file_bytes)
        self._writer = Writer(folder, most_bytes, self._file_bytes + self._chunk_bytes, counters)
        self._lines, self._records, self._flushed_at = bytearray(), 0, time.monotonic()
        self._sent_bytes = 0
        self._is_behind = False
        self._file_number, self._file_began_at, self._bytes_in_file = 0, 0.0, 0
        self._ads_in_file: dict[str, NDArray[np.bool_]] = {}  # By the catalog's version.
        self._tick()

    def __call__(self, request: ScoringRequest, results: Sequence[Scores]) -> None:
        if self._share < 1 and not is_sampled(str(request.id), self._share):
            return
        if self._is_behind:
            self._counts[LOG_TOO_SLOW] += 1
            return
        if len(results) == 1:
            self._add_prediction(request, results)
        else:  # A model that the live catalog does not suit may be served with an older one.
            for catalog in dict.fromkeys(scores.catalog for scores in results):
                self._add_prediction(request, [scores for scores in results if scores.catalog is catalog])
        self._records += 1
        if len(self._lines) >= self._chunk_bytes:
            self._flush()

    def close(self) -> None:
        self._timer.cancel()
        self._flush()
        self._end_file()
        self._writer.close()

    def _add_prediction(self, request: ScoringRequest, results: Sequence[Scores]) -> None:
        first = results[0]
        unit = None if request.unit is None or request.unit == "" else str(request.unit)
        line = Prediction(str(request.id), time.time(), [_model_scores(request, scores) for scores in results], unit)
        line.log_share = self._share
        if isinstance(request, RankRequest):
            line.features, line.ads = request.features, Raw(_encoder.encode(first.ads))
        elif isinstance(request, PredictRequest):
            line.features, line.candidates = request.features or _ABSENT, request.candidates or _ABSENT
            line.ads = request.ads or _ABSENT
        if first.ad_numbers is not None and first.catalog is not None:
            line.catalog = first.catalog.version
            self._add_new_ads(first.catalog, first.ad_numbers)
        self._add(line)

    def _add(self, line: Prediction | CatalogAds) -> None:
        lines, start = self._lines, len(self._lines)
        _encoder.encode_into(line, lines, -1)
        # In JSON, a line break can only be space between values.
        if lines.find(b"\n", start) >= 0 or lines.find(b"\r", start) >= 0:
            lines[start:] = lines[start:].replace(b"\n", b" ").replace(b"\r", b" ")
        lines += b"\n"

    def _add_new_ads(self, catalog: Catalog, ads: NDArray[np.int32]) -> None:
        if (is_in_file := self._ads_in_file.get(catalog.version)) is None:
            is_in_file = self._ads_in_file[catalog.version] = np.zeros(len(catalog) + 1, bool)
            is_in_file[-1] = True  # An unknown id has the number -1.
        if not (known := is_in_file[ads]).all():
            new = np.unique(ads[~known]).tolist()
            is_in_file[new] = True
            fields = "".join(catalog.ads.some(new)).removesuffix(",")
            self._add(CatalogAds(catalog.version, catalog.ids.some(new), Raw(f"[{fields}]"), catalog.bid_column or ""))

    def _tick(self) -> None:
        self._flush()
        self._timer = asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self._tick)

    def _flush(self) -> None:
        now = time.monotonic()
        if self._records:
            self._writer.put(Chunk(self._file_number, self._lines, self._records, now - self._flushed_at))
            if not self._bytes_in_file:
                self._file_began_at = now
            self._sent_bytes += len(self._lines)
            self._bytes_in_file += len(self._lines)
            self._lines, self._records = bytearray(), 0
        self._flushed_at = now
        self._is_behind = self._sent_bytes - self._writer.done_bytes > _MOST_WAITING_BYTES
        is_due = self._bytes_in_file >= self._file_bytes or now - self._file_began_at >= self._file_seconds
        if self._bytes_in_file and (is_due or self._writer.failed_file_number == self._file_number):
            self._end_file()

    def _end_file(self) -> None:
        self._writer.put(Chunk(self._file_number, bytearray(), 0, 0.0))
        self._file_number, self._bytes_in_file, self._ads_in_file = self._file_number + 1, 0, {}


def _model_scores(request: ScoringRequest, scores: Scores) -> ModelScores:
    logged = ModelScores(scores.name, scores.version, Raw(encode_json(scores.p_click)))
    # A caller who chose the version was not dealt to it by chance, and would bias the trial's comparison.
    if scores.trial and not (isinstance(request, VersionedRequest) and request.version):
        logged.trial, logged.is_challenger = scores.trial.salt, scores.trial.is_challenger
        logged.share = scores.trial.share
    return logged
