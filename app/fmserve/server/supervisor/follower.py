"""Follows the store, and readies the files that `choose` picks. The store is never on a request's path."""

import shutil
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from fmserve.errors import InputError, ModelError
from fmserve.logger import logger
from fmserve.models.model import Model
from fmserve.ranking.catalog import Catalog
from fmserve.ranking.table import build_table
from fmserve.registry.choosing import Versions, choose
from fmserve.server.supervisor.cache import Cache, CachedFile
from fmserve.server.supervisor.downloader import Downloader
from fmserve.serving.counters import FIELD_SLOTS
from fmserve.serving.settings import Settings
from fmserve.serving.status import Problem, Status
from fmserve.store import open_store

_METERED_FIELDS = 256
_LONGEST_LABEL = 100
_MODEL_SUFFIXES = (".fm", ".safetensors")
_TABLE_RETRY_SECONDS = 5


class DeploymentFiles(NamedTuple):
    """Files that are served together."""

    model: CachedFile
    catalog: CachedFile | None = None
    table: CachedFile | None = None

    @property
    def versions(self) -> Versions:
        return _versions(self.model, self.catalog)


class Follower:
    """After each `look`, `files` is the best that can be served and `status` says the rest."""

    def __init__(self, settings: Settings) -> None:
        self.files: DeploymentFiles | None = None
        self.is_complete = False  # Whether `files` has a catalog, if the store may have one.
        self._settings = settings
        self._downloaders: tuple[Downloader, Downloader] | None = None
        self._misfits: dict[Versions, tuple[str, float]] = {}  # Why a pair has no table, and when to try again.
        self._table_refusals = 0
        path = Path(settings.store)
        if "://" not in settings.store and (path.is_file() or (path.suffix in _MODEL_SUFFIXES and not path.is_dir())):
            self._cache = Cache(settings.cache_dir, "files")
            self.status = Status(store=settings.store)
            self._serve(DeploymentFiles(self._copy_fixed_file(path)))
            self.is_complete, self._stores = True, None
        else:
            self._stores = open_store(settings.store, "models"), open_store(settings.store, "catalogs")
            self._cache = Cache(settings.cache_dir, f"{self._stores[0].identity} {settings.pin or ''}")
            self.status = Status(store=self._stores[0].name, pinned=settings.pin)

    def look(self, insist: bool) -> None:
        if self._stores is None:
            return
        models, catalogs = self._downloaders = self._downloaders or (
            Downloader("model", self._stores[0], self._cache, _check_model, self._settings.pin),
            Downloader("catalog", self._stores[1], self._cache, _check_catalog),
        )
        models.look(insist)
        problems = [models.problem]
        if _kind(models.problem) != "unreachable":
            catalogs.look(insist)
            # Having no catalog is a problem only for a server that serves one.
            if _kind(catalogs.problem) != "empty" or (self.files and self.files.catalog):
                problems.append(catalogs.problem)
            elif models.live and catalogs.recalled:  # The store is sound and has none, so an old one must not return.
                catalogs.recalled = None
                self._cache.forget("catalog")

        problems.append(self._serve_best(models, catalogs, insist))
        if self.files:
            models.recalled = catalogs.recalled = None
            self.is_complete = self.files.catalog is not None or _kind(catalogs.problem) == "empty" or not models.live
        in_use = models.newest, models.recalled, catalogs.newest, catalogs.recalled, *(self.files or ())
        self._cache.close_all_but(in_use)
        self._note(
            problems=tuple(dict.fromkeys(problem for problem in problems if problem)),
            reachable="unreachable" not in map(_kind, problems),
            held=models.held or catalogs.held,
            refused=models.refusals + catalogs.refusals + self._table_refusals,
        )

    def _serve_best(self, models: Downloader, catalogs: Downloader, insist: bool) -> Problem | None:
        """Returns why a better pair than the one served has no table."""
        newest = models.newest, catalogs.newest
        last = self.files[:2] if self.files else (models.recalled, catalogs.recalled)
        copies = {copy.version: copy for copy in (*last, *newest) if copy}
        unsuited: list[Versions] = []
        while (pair := choose(_versions(*newest), _versions(*last), unsuited)).model:
            if self.files and self.files.versions == pair:
                break
            model, catalog = copies[pair.model], copies.get(pair.catalog or "")
            if insist or pair not in self._misfits or time.monotonic() >= self._misfits[pair][1]:
                try:
                    self._serve(DeploymentFiles(model, catalog, catalog and self._make_table(model, catalog)))
                    break
                except (InputError, OSError) as error:
                    self._remember_misfit(pair, error)
            unsuited.append(pair)
        return Problem("catalog", self._misfits[unsuited[0]][0]) if unsuited else None

    def _remember_misfit(self, pair: Versions, error: Exception) -> None:
        self._table_refusals += pair not in self._misfits
        self._misfits = dict(list(self._misfits.items())[-7:])
        if isinstance(error, OSError):
            message = f"cannot write the table of catalog {pair.catalog} to {self._cache.folder}: {error.strerror}"
            self._misfits[pair] = message, time.monotonic() + _TABLE_RETRY_SECONDS
        else:
            self._misfits[pair] = f"catalog {pair.catalog} does not suit model {pair.model}: {error}", float("inf")

    def _make_table(self, model: CachedFile, catalog: CachedFile) -> CachedFile:
        table = self._cache.nameless_copy()
        build_table(Model.map(model.file), Catalog.map(catalog.file)).write(table.file)
        table.file.flush()
        return table

    def _serve(self, files: DeploymentFiles) -> None:
        for name, copy in (("model", files.model), ("catalog", files.catalog)):
            try:
                if copy:
                    self._cache.keep(copy, name)
            except OSError as error:
                logger.warning("cannot keep the last good %s in %s: %s", name, self._cache.folder, error.strerror)
        labels = {label: slot for slot, label in enumerate(self.status.field_labels)}
        slots = []
        for field in Model.map(files.model.file).fields(_METERED_FIELDS):
            label = field.name[:_LONGEST_LABEL]
            has_slot = label in labels or len(labels) < FIELD_SLOTS - 1
            slots.append(labels.setdefault(label if has_slot else "(other)", len(labels)))
        self.files = files
        self._note(field_labels=tuple(labels), field_slots=tuple(slots), loaded=self.status.loaded + 1)

    def _note(self, **changes: object) -> None:
        if self.files:
            changes["model_published_at"] = self.files.model.published_at
            changes["catalog_published_at"] = self.files.catalog.published_at if self.files.catalog else None
        self.status = msgspec.structs.replace(self.status, **changes)

    def _copy_fixed_file(self, path: Path) -> CachedFile:
        copy = self._cache.nameless_copy()
        with path.open("rb") as source:
            shutil.copyfileobj(source, copy.file, 1 << 20)
        copy.file.flush()
        try:
            copy.version, copy.published_at = _check_model(copy.file), path.stat().st_mtime
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None
        if self._settings.pin and not copy.version.startswith(self._settings.pin):
            raise InputError(f"{path} holds version {copy.version}, not the pinned {self._settings.pin!r}")
        return copy


def _versions(*copies: CachedFile | None) -> Versions:
    return Versions(*(copy.version if copy else None for copy in copies))


def _kind(problem: Problem | None) -> str | None:
    return problem.kind if problem else None


def _check_model(file: BinaryIO) -> str:
    return Model.map(file).checked().version


def _check_catalog(file: BinaryIO) -> str:
    return Catalog.map(file).checked().version
