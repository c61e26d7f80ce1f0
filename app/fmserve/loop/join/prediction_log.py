"""The part of the prediction log that a window needs. It is scanned for ids, and then asked for the lines that matched.

Lines are numbered as they are scanned. Only a line's size is kept, so memory does not follow the log's.
"""

import math
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.features.text.texts import Texts
from fmserve.files import Progress
from fmserve.loop.join.ids import one_spelling
from fmserve.loop.join.log_files import DamagedFileError, LogFile, list_log
from fmserve.loop.join.predictions import LoggedCatalog, Predictions
from fmserve.prediction_files import CatalogAds
from fmserve.tables.arrow import TEXT, Array, from_texts, to_texts
from fmserve.tables.json_values import JsonValues
from fmserve.threads import map_in_threads

# Requests from this long before the window are read too. They show which events and retries belong to an earlier one.
LOOK_BACK_SECONDS = 3600
_USUAL_FILE_SECONDS = 600  # With a margin. A server finishes a file after five minutes, unless it is set otherwise.
_decode_ads = msgspec.json.Decoder(CatalogAds).decode
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _ScannedBlock(NamedTuple):
    requests: pa.Table  # Each one's `number` is that of its line in the block.
    sizes: NDArray[np.int32]
    lines_of_ads: NDArray[np.int64]
    models: list[str]


@dataclass(eq=False)
class _Block:
    reading: "_Reading"
    first_number: int
    sizes: NDArray[np.int32]
    lines_of_ads: NDArray[np.int64]
    # From when it is read again until the last of them has been taken: its wanted lines, and their numbers.
    lines: Array = None
    numbers: NDArray[np.int64] | None = None
    untaken: int = 0


@dataclass(eq=False)
class _Reading:
    """How far a file has been read again."""

    file: LogFile
    unread: deque[_Block] = field(default_factory=deque)
    blocks: Generator[Texts, None, None] | None = None
    catalogs: dict[str, LoggedCatalog] = field(default_factory=dict)
    untaken: int = 0


class TakenLines(NamedTuple):
    values: JsonValues
    is_present: NDArray[np.bool_]  # For each line that was asked for. The others' files have been deleted.
    catalogs: dict[str, LoggedCatalog]


class PredictionLog:
    def __init__(self, location: str, model: str, window: tuple[float, float], scratch: Path) -> None:
        """The window's ends are in seconds, and may be infinite."""
        self._model, self._window, self._since = model, window, window[0] - LOOK_BACK_SECONDS
        files, self.deletions = list_log(location, self._since, scratch)
        files = [file for file in files if file.time_bounds[1] >= self._since]
        self._earlier = [file for file in files if -math.inf < file.time_bounds[0] < self._since]
        self._later = deque(file for file in files if not -math.inf < file.time_bounds[0] < self._since)
        self._blocks: list[_Block] = []
        self._line_count = 0
        self.models: set[str] = set()
        # A catalog's ads are kept for as long as a file that is being read refers to it.
        self._catalogs: weakref.WeakValueDictionary[str, LoggedCatalog] = weakref.WeakValueDictionary()

    @property
    def scanned_until(self) -> float:
        """Every request before this time has been scanned. It is infinite once the whole log has."""
        return self._later[0].time_bounds[0] if self._later else math.inf

    def scan(self, until: float, progress: Progress) -> Iterator[pa.Table]:
        """The model's requests in the files not yet scanned that begin by this time, as rows for the Matcher."""
        yield from self._scan_earlier_files()
        files = []
        while self._later and self.scanned_until <= until:
            files.append(self._later.popleft())
        done, total = 0, sum(file.size for file in files)
        for file, blocks in zip(files, map_in_threads(self._scan_file, files), strict=True):
            yield from self._number(file, blocks)
            progress(done := done + file.size, total)
        progress(1, 1)

    def _scan_earlier_files(self) -> Iterator[pa.Table]:
        """A copied file's age does not tell when it ends. So go back as far as twice the longest file that is seen."""
        longest = None
        while self._earlier:
            begun_at = (file := self._earlier.pop()).time_bounds[0]
            if longest is not None and begun_at + max(2 * longest, _USUAL_FILE_SECONDS) < self._since:
                self._earlier.clear()
                return
            blocks = self._scan_file(file)
            times = (pc.max(block.requests["time"]).as_py() for block in blocks)
            longest = max([longest or 0.0, *(time / 1e6 - begun_at for time in times if time is not None)])
            yield from self._number(file, blocks)

    def _scan_file(self, file: LogFile) -> list[_ScannedBlock]:
        blocks: list[_ScannedBlock] = []
        try:
            for lines in file.blocks():
                try:
                    blocks.append(_scan_block(lines, self._model))
                except (InputError, pa.ArrowInvalid) as error:
                    raise file.damage(error) from None
        except FileNotFoundError:  # A full folder deletes its oldest files at any time.
            return []
        except DamagedFileError:
            start, end = self._window
            begun_at = file.time_bounds[0]
            has_window = any((pc.max(block.requests["time"]).as_py() or 0) / 1e6 >= start for block in blocks)
            if has_window or begun_at == -math.inf or start - _USUAL_FILE_SECONDS < begun_at < end:
                raise
            return []  # It is before or after the window, which can do without it.
        return blocks

    def _number(self, file: LogFile, blocks: list[_ScannedBlock]) -> Iterator[pa.Table]:
        reading = _Reading(file)
        for requests, sizes, lines_of_ads, models in blocks:
            self._blocks.append(_Block(reading, self._line_count, sizes, lines_of_ads))
            reading.unread.append(self._blocks[-1])
            self.models.update(models)
            yield requests.set_column(1, "number", pc.add(requests["number"], self._line_count))
            self._line_count += len(sizes)

    def expect(self, numbers: Iterator[NDArray[np.int64]]) -> NDArray[np.int32]:
        """Say which lines will be taken, each once. Returns the size of every line."""
        self._is_wanted = np.zeros(self._line_count, bool)
        for some in numbers:
            self._is_wanted[some] = True
        self._first_numbers = np.array([block.first_number for block in self._blocks], np.int64)
        for block in self._blocks:
            block.untaken = len(self._wanted_lines(block))
            block.reading.untaken += block.untaken
        return np.concatenate([np.empty(0, np.int32), *(block.sizes for block in self._blocks)])

    def take(self, numbers: NDArray[np.int64]) -> TakenLines:
        """If lines are taken in order of time, only a block or two of the files that overlap is in memory at once."""
        order = np.argsort(numbers, kind="stable")
        ascending, is_present = numbers[order], np.ones(len(numbers), bool)
        indices, starts = np.unique(np.searchsorted(self._first_numbers, ascending, "right") - 1, return_index=True)
        pieces: list[Texts] = []
        catalogs: dict[str, LoggedCatalog] = {}
        for index, start, end in zip(indices, starts, [*starts[1:], len(numbers)], strict=True):
            block, reading = self._blocks[index], self._blocks[index].reading
            try:
                self._read_until(block)
            except FileNotFoundError:
                reading.blocks, is_present[order[start:end]] = None, False
                continue
            assert block.numbers is not None
            pieces.append(to_texts(_take(block.lines, np.searchsorted(block.numbers, ascending[start:end]))))
            catalogs |= reading.catalogs
            block.untaken -= end - start
            reading.untaken -= end - start
            if not block.untaken:
                block.lines = block.numbers = None
            if not reading.untaken:
                _close(reading)
        return TakenLines(JsonValues.of(*pieces).take(np.argsort(order[is_present[order]])), is_present, catalogs)

    def close(self) -> None:
        for block in self._blocks:
            _close(block.reading)

    def _wanted_lines(self, block: _Block) -> NDArray[np.int64]:
        return np.flatnonzero(self._is_wanted[block.first_number : block.first_number + len(block.sizes)])

    def _read_until(self, wanted: _Block) -> None:
        reading = wanted.reading
        while wanted.numbers is None:
            reading.blocks = reading.blocks or reading.file.blocks()
            lines, block = next(reading.blocks, None), reading.unread.popleft()
            if lines is None or not np.array_equal(np.diff(lines.offsets), block.sizes):
                raise InputError(f"{reading.file.place} changed while it was read. Run the join again")
            chosen = self._wanted_lines(block)
            block.lines, block.numbers = _take(from_texts(lines), chosen), chosen + block.first_number
            for line in lines.some(block.lines_of_ads):
                self._add_ads(reading, line)

    def _add_ads(self, reading: _Reading, line: str) -> None:
        try:
            ads = _decode_ads(line)
            fields = dict(
                zip(one_spelling(pa.array(ads.ids, TEXT)).tolist(), map(bytes, _decode_list(ads.fields)), strict=True)
            )
        except ValueError as error:
            raise reading.file.damage(error) from None
        catalog = reading.catalogs[ads.catalog] = self._catalogs.setdefault(ads.catalog, LoggedCatalog())
        catalog.fields |= fields
        catalog.bid_field = ads.bid_field or catalog.bid_field


def _scan_block(lines: Texts, model: str) -> _ScannedBlock:
    from_texts(lines).validate(full=True)
    predictions = Predictions(JsonValues.of(lines), model)
    kinds = predictions.lines["type"].texts()
    unknown = np.flatnonzero(pc.invert(pc.is_in(kinds, pa.array(["prediction", "ads"], TEXT))))
    if any(map(str.strip, lines.some(unknown))):
        raise InputError("a line has no `type`, or one that this release does not know")
    requests = {
        "key": one_spelling(predictions.lines["id"].take(predictions.scored).texts()),
        "number": predictions.scored,
        "time": predictions.times,
        "content": predictions.contents(),
        "weight": predictions.weights(),
    }
    sizes, lines_of_ads = np.diff(lines.offsets).astype(np.int32), np.flatnonzero(pc.equal(kinds, "ads"))
    return _ScannedBlock(pa.table(requests), sizes, lines_of_ads, pc.unique(predictions.models).tolist())


def _take(lines: Array, indices: NDArray[np.int64]) -> Array:
    """Lines that follow each other, as most do, are not copied."""
    if len(indices) and (np.diff(indices) == 1).all():
        return lines.slice(int(indices[0]), len(indices))
    return lines.take(indices)


def _close(reading: _Reading) -> None:
    if reading.blocks:
        reading.blocks.close()
    reading.catalogs = {}
