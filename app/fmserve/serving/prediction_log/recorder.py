"""Turns answered requests into the log's lines. It runs on the event loop, and never waits."""

import asyncio
import time
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.catalog.catalog import Catalog
from fmserve.kernels.decimals import lists_as_json
from fmserve.prediction_files import CatalogAds, ModelScores, Prediction
from fmserve.serving.monitoring.counters import LOG_TOO_SLOW, Counters
from fmserve.serving.prediction_log.writer import Chunk, Writer
from fmserve.serving.requests import PredictAnswer, PredictBatch, RankAnswer, RankRequest, ScoringRequest, Source
from fmserve.serving.settings import Settings

_CHUNK_BYTES = 256 << 10  # Small enough to be compressed while it is still in the processor's cache.
_FLUSH_SECONDS = 0.2
_MOST_WAITING_BYTES = 64 << 20
_LARGEST_FILE_BYTES = 512 << 20  # Before compression.
Answer = TypeVar("Answer", PredictAnswer, RankAnswer)
_NULL = b"null"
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

    def __call__(self, requests: Any, indices: Sequence[int], answers: Any) -> None:
        """Each request that has an `id` and was answered with scores gets a record."""
        if isinstance(requests, PredictBatch):
            self._add_batch(requests, indices, answers)
        elif isinstance(request := requests[indices[0]], RankRequest) and self._admit(request):
            for own in _by_catalog(answers):
                self._add_ranking(request, own)
        if len(self._lines) >= self._chunk_bytes:
            self._flush()

    def close(self) -> None:
        self._timer.cancel()
        self._flush()
        self._end_file()
        self._writer.close()

    def _admit(self, request: ScoringRequest) -> bool:
        """Count the request's record, unless it is not to have one. Says whether the caller must now add it."""
        if request.id is None or request.id == "" or (self._share < 1 and not is_sampled(str(request.id), self._share)):
            return False
        if self._is_behind:
            self._counts[LOG_TOO_SLOW] += 1
            return False
        self._records += 1
        return True

    def _add_batch(self, batch: PredictBatch, indices: Sequence[int], answers: Sequence[PredictAnswer]) -> None:
        taken = [(place, index) for place, index in enumerate(indices) if self._admit(batch.requests[index])]
        for own in _by_catalog(answers) if taken else ():
            p_clicks = [(answer.source, lists_as_json(answer.scored.p, answer.scored.rows)) for answer in own]
            ad_numbers = own[0].scored.ad_numbers
            rows = [] if ad_numbers is None else own[0].scored.rows_by_request()
            for place, index in taken:
                # A caller who chose the version was not dealt to it by chance, and would bias the trial's comparison.
                scores = [_model_scores(source, lists[place], batch.version is None) for source, lists in p_clicks]
                line, (features, candidates) = self._new_line(batch.requests[index], scores), batch.rows.pieces(index)
                line.features, line.candidates = Raw(features or _NULL), Raw(candidates or _NULL)
                line.ads = batch.requests[index].ads or Raw(_NULL)
                if ad_numbers is not None:
                    line.catalog = self._add_new_ads(own[0].source, ad_numbers[rows[place]])
                self._add(line)

    def _add_ranking(self, request: RankRequest, answers: Sequence[RankAnswer]) -> None:
        scores = [_model_scores(one.source, _encoder.encode(one.ranking.p_click), True) for one in answers]
        line, first = self._new_line(request, scores), answers[0]
        line.features, line.ads = request.features, Raw(_encoder.encode(first.ranking.ads))
        line.catalog = self._add_new_ads(first.source, first.ranking.ad_numbers)
        self._add(line)

    def _new_line(self, request: ScoringRequest, scores: Sequence[ModelScores]) -> Prediction:
        unit = None if request.unit is None or request.unit == "" else str(request.unit)
        return Prediction(str(request.id), time.time(), scores, unit, log_share=self._share)

    def _add(self, line: Prediction | CatalogAds) -> None:
        lines, start = self._lines, len(self._lines)
        _encoder.encode_into(line, lines, -1)
        # In JSON, a line break can only be space between values.
        if lines.find(b"\n", start) >= 0 or lines.find(b"\r", start) >= 0:
            lines[start:] = lines[start:].replace(b"\n", b" ").replace(b"\r", b" ")
        lines += b"\n"

    def _add_new_ads(self, source: Source, ads: NDArray[np.int32]) -> str:
        """Returns the version of their catalog."""
        catalog = cast(Catalog, source.catalog)
        if (is_in_file := self._ads_in_file.get(catalog.version)) is None:
            is_in_file = self._ads_in_file[catalog.version] = np.zeros(len(catalog) + 1, bool)
            is_in_file[-1] = True  # An unknown id has the number -1.
        if not (known := is_in_file[ads]).all():
            new = np.unique(ads[~known]).tolist()
            is_in_file[new] = True
            fields = "".join(catalog.ads.some(new)).removesuffix(",")
            self._add(CatalogAds(catalog.version, catalog.ids.some(new), Raw(f"[{fields}]"), catalog.bid_column or ""))
        return catalog.version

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


def _by_catalog(answers: Sequence[Answer]) -> Iterable[list[Answer]]:
    """A model that the live catalog does not suit may be served with an older one, and so needs a line of its own."""
    by_catalog: dict[Catalog | None, list[Answer]] = {}
    for answer in answers:
        by_catalog.setdefault(answer.source.catalog, []).append(answer)
    return by_catalog.values()


def _model_scores(source: Source, p_click: bytes, was_dealt: bool) -> ModelScores:
    logged = ModelScores(source.name, source.version, Raw(p_click))
    if was_dealt and (trial := source.trial):
        logged.trial, logged.is_challenger, logged.share = trial.salt, trial.is_challenger, trial.share
    return logged
