"""Reads the prediction log as one stream in order of time, and gives the same stream each time it is read."""

import heapq
import os
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from fmserve.errors import InputError, quote
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical
from fmserve.files import Progress
from fmserve.prediction_files import FINISHED, UNFINISHED, CatalogAds, Prediction, finished_name, whole_frames, zstd

_decode_lines = msgspec.json.Decoder(Prediction | CatalogAds).decode_lines
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _File(NamedTuple):
    starts_at: float
    path: Path
    size: int  # When it was listed. An unfinished file goes on growing.


class PredictionLog:
    """The files that the folder and its subfolders held when this was made, unfinished ones too."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder}: expected the folder that `fmserve serve --log-dir` writes to")
        # In this order, a file that is finished meanwhile is seen at least once. A copy of one is read once.
        paths = {finished_name(path.name): path for form in (UNFINISHED, FINISHED) for path in folder.rglob(form)}
        self._files = sorted(filter(None, map(_look_at, paths.values())))
        if not self._files:
            raise InputError(f"{folder} holds no prediction. A server logs only the requests that have an `id`")
        # The ads of the catalogs that the files being read refer to, and how many of those files refer to each.
        self._ads: dict[str, dict[str, bytes]] = {}
        self._users: Counter[str] = Counter()

    def predictions(self, progress: Progress, *, with_ads: bool = False) -> Iterator[Prediction]:
        """Only the files whose times overlap are open at once."""
        waiting = self._files[::-1]
        being_read: list[tuple[float, int, Prediction, Iterator[Prediction]]] = []
        while waiting or being_read:
            if waiting and (not being_read or waiting[-1].starts_at <= being_read[0][0]):
                number, rest = -len(waiting), self._read(waiting.pop(), with_ads)
                progress(len(self._files) - len(waiting) - 1, len(self._files))
            else:
                _, number, prediction, rest = heapq.heappop(being_read)
                yield prediction
            if following := next(rest, None):
                heapq.heappush(being_read, (following.time, number, following, rest))
        progress(1, 1)

    def fields_of_ad(self, catalog: str, ad: str) -> bytes:
        """The JSON object of an ad that the latest prediction refers to, by its id's one spelling."""
        try:
            return self._ads[catalog][ad]
        except KeyError:
            raise InputError(f"the prediction log lacks the fields of the ad {quote(ad)}: was a file edited?") from None

    def _read(self, file: _File, with_ads: bool) -> Iterator[Prediction]:
        catalogs = set()
        for line in _lines(file.path, file.size):
            if isinstance(line, Prediction):
                yield line
            elif with_ads:
                self._users[line.catalog] += line.catalog not in catalogs
                catalogs.add(line.catalog)
                ids = canonical(Texts.of(line.ids)).some(range(len(line.ids)))
                fields = map(bytes, _decode_list(line.fields))
                self._ads.setdefault(line.catalog, {}).update(zip(ids, fields, strict=True))
        for catalog in catalogs:
            self._users[catalog] -= 1
            if not self._users[catalog]:
                del self._ads[catalog]


def _look_at(path: Path) -> _File | None:
    with _open(path) as file:
        size = os.fstat(file.fileno()).st_size
    with closing(_lines(path, size)) as lines:
        return next((_File(line.time, path, size) for line in lines if isinstance(line, Prediction)), None)


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:  # It has been finished since it was listed.
        return path.with_name(finished_name(path.name)).open("rb")


def _lines(path: Path, size: int) -> Generator[Prediction | CatalogAds, None, None]:
    whole = 0
    with _open(path) as file:
        try:
            for lines, end in whole_frames(file, size):
                yield from _decode_lines(lines)
                whole = end
        except (zstd.ZstdError, msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path} is damaged after byte {whole:,}: {error}. Move it away to go on") from None
    if whole < size and path.match(FINISHED):
        raise InputError(f"{path} is cut short after byte {whole:,}. Copy it again, or move it away to go on")
