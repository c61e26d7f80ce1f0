"""The thread that compresses the log and writes it, so that no request waits for the disk."""

import queue
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fmserve.logger import logger
from fmserve.prediction_files import zstd
from fmserve.serving.monitoring.counters import (
    LOG_FAILED,
    LOG_FILES_DELETED,
    LOG_WRITTEN,
    LOG_YOUNG_FILES_DELETED,
    Counters,
)
from fmserve.serving.prediction_log.folder import OpenFile, delete_oldest, finish_abandoned

# The first makes files a third the size of the second's, at over twice the CPU. It is used while that is a few percent
# of a core.
_TIGHT_LEVEL, _FAST_LEVEL = 1, -10
_FAST_SHORTEST_MATCH = 7  # Looking for shorter ones takes a fifth more time, and saves no bytes.
_TIGHT_BYTES_A_SECOND = 16e6
_TIDY_SECONDS = 30
_YOUNG_SECONDS = 86_400  # A log that does not last a day leaves no time to mend a job that has stopped.


class Chunk(NamedTuple):
    """Whole lines. One without records ends its file."""

    file_number: int
    lines: bytearray
    records: int
    seconds: float  # That it took to gather.


class Writer:
    def __init__(self, folder: Path, most_bytes: int, file_bytes: int, counters: Counters) -> None:
        self._folder, self._most_bytes, self._file_bytes, self._counts = folder, most_bytes, file_bytes, counters.log
        self._chunks: queue.SimpleQueue[Chunk | None] = queue.SimpleQueue()
        self._file: OpenFile | None = None
        self._failure: str | None = None
        self._tight, self._fast = _compressor(_TIGHT_LEVEL, 0), _compressor(_FAST_LEVEL, _FAST_SHORTEST_MATCH)
        # The event loop reads these two, and only the thread changes them.
        self.done_bytes = 0
        self.failed_file_number = -1
        self._thread = threading.Thread(target=self._run, name="prediction-log", daemon=True)
        self._thread.start()

    def put(self, chunk: Chunk) -> None:
        self._chunks.put(chunk)

    def close(self) -> None:
        """Return once all that was put is in finished files."""
        self._chunks.put(None)
        self._thread.join()

    def _run(self) -> None:
        tidy_at = 0.0
        while True:
            if time.monotonic() >= tidy_at:
                finish_abandoned(self._folder)
                tidy_at = time.monotonic() + _TIDY_SECONDS
            with suppress(queue.Empty):
                if (chunk := self._chunks.get(timeout=_TIDY_SECONDS)) is None:
                    return
                self._take(chunk)
                self.done_bytes += len(chunk.lines)

    def _take(self, chunk: Chunk) -> None:
        try:
            if not chunk.records:
                self._finish_file()
            elif chunk.file_number == self.failed_file_number:  # It may refer to ads in the chunk that was lost.
                self._counts[LOG_FAILED] += chunk.records
            else:
                self._write(chunk)
        except OSError as error:
            self._counts[LOG_FAILED] += chunk.records
            self.failed_file_number = chunk.file_number
            if error.strerror != self._failure:
                logger.error("the prediction log loses records: cannot write to %s: %s", self._folder, error.strerror)
            self._failure = error.strerror

    def _write(self, chunk: Chunk) -> None:
        if self._file is None:
            self._file = OpenFile(self._folder)
            self._make_room()
        compressor = self._tight if len(chunk.lines) < _TIGHT_BYTES_A_SECOND * chunk.seconds else self._fast
        self._file.append(compressor.compress(chunk.lines, compressor.FLUSH_FRAME))
        self._counts[LOG_WRITTEN] += chunk.records
        if self._failure:
            logger.info("the prediction log is being written again")
            self._failure = None

    def _make_room(self) -> None:
        """For this writer's own file. Each writer that shares the folder does so as it begins a file."""
        ages = delete_oldest(self._folder, self._most_bytes - self._file_bytes)
        self._counts[LOG_FILES_DELETED] += len(ages)
        self._counts[LOG_YOUNG_FILES_DELETED] += sum(age < _YOUNG_SECONDS for age in ages)

    def _finish_file(self) -> None:
        file, self._file = self._file, None
        if file:
            file.finish()


def _compressor(level: int, shortest_match: int) -> zstd.ZstdCompressor:
    """A match of 0 leaves it to the level."""
    option = zstd.CompressionParameter
    return zstd.ZstdCompressor(
        options={option.compression_level: level, option.min_match: shortest_match, option.checksum_flag: 1}
    )
