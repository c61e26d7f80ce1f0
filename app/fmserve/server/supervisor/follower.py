"""Decides what the workers serve. It runs in the supervisor, so the store is never on a request's path."""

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
from fmserve.server.messages import Problem, Status
from fmserve.server.supervisor.cache import Cache, CachedFile
from fmserve.server.supervisor.downloader import Downloader
from fmserve.serving.counters import FIELD_SLOTS
from fmserve.serving.settings import Settings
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
    def versions(self) -> tuple[str, str | None]:
        return self.model.version, self.catalog.version if self.catalog else None

    @property
    def files(self) -> list[BinaryIO]:
        return [copy.file for copy in self if copy]


class Follower:
    """After each `look`, `offer` is the best that can be served and `status` says the rest."""

    def __init__(self, settings: Settings) -> None:
        self.offer: DeploymentFiles | None = None
        self.is_complete = False  # Whether the offer has a catalog, if the store may have one.
        self._settings = settings
        self._downloaders: tuple[Downloader, Downloader] | None = None
        self._misfits: dict[tuple[str, str], tuple[str, float]] = {}  # Why a pair has no table, and when to try again.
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
            if _kind(catalogs.problem) != "empty" or (self.offer and self.offer.catalog):
                problems.append(catalogs.problem)
            elif models.live and catalogs.recalled:  # The store is sound and has none, so an old one must not return.
                catalogs.recalled = None
                self._cache.forget("catalog")

        problems.append(self._offer_best(self._choices(models, catalogs), insist))
        if self.offer:
            models.recalled = catalogs.recalled = None
            self.is_complete = self.offer.catalog is not None or _kind(catalogs.problem) == "empty" or not models.live
        self._note(
            problems=tuple(dict.fromkeys(problem for problem in problems if problem)),
            reachable="unreachable" not in map(_kind, problems),
            held=models.held or catalogs.held,
            refused=models.refusals + catalogs.refusals + self._table_refusals,
        )

    def _choices(self, models: Downloader, catalogs: Downloader) -> list[DeploymentFiles]:
        """Best first. A catalog that does not suit a new model must not hold that model back, if another does."""
        last_model, last_catalog = self.offer[:2] if self.offer else (models.recalled, catalogs.recalled)
        choices = [
            DeploymentFiles(model, catalog)
            for model in (models.newest, last_model)
            for catalog in (catalogs.newest or last_catalog, last_catalog)
            if model
        ]
        return list(dict.fromkeys([*choices, *(DeploymentFiles(choice.model) for choice in choices)]))

    def _offer_best(self, choices: list[DeploymentFiles], insist: bool) -> Problem | None:
        """Serve the first that has a table, and return why an earlier one has none."""
        problem = None
        for choice in choices:
            if self.offer and self.offer.versions == choice.versions:
                break
            if choice.catalog is None:
                self._serve(choice)
                break
            pair = choice.model.version, choice.catalog.version
            if insist or pair not in self._misfits or time.monotonic() >= self._misfits[pair][1]:
                try:
                    self._serve(choice._replace(table=self._make_table(choice.model, choice.catalog)))
                    break
                except (InputError, OSError) as error:
                    self._remember_misfit(pair, error)
            problem = problem or Problem("catalog", self._misfits[pair][0])
        return problem

    def _remember_misfit(self, pair: tuple[str, str], error: Exception) -> None:
        self._table_refusals += pair not in self._misfits
        self._misfits = dict(list(self._misfits.items())[-7:])
        if isinstance(error, OSError):
            message = f"cannot write the table of catalog {pair[1]} to {self._cache.folder}: {error.strerror}"
            self._misfits[pair] = message, time.monotonic() + _TABLE_RETRY_SECONDS
        else:
            self._misfits[pair] = f"catalog {pair[1]} does not suit model {pair[0]}: {error}", float("inf")

    def _make_table(self, model: CachedFile, catalog: CachedFile) -> CachedFile:
        table = self._cache.nameless_copy()
        build_table(Model.map(model.file), Catalog.map(catalog.file)).write(table.file)
        table.file.flush()
        return table

    def _serve(self, offer: DeploymentFiles) -> None:
        for name, copy in (("model", offer.model), ("catalog", offer.catalog)):
            try:
                if copy:
                    self._cache.keep(copy, name)
            except OSError as error:
                logger.warning("cannot keep the last good %s in %s: %s", name, self._cache.folder, error.strerror)
        labels = {label: slot for slot, label in enumerate(self.status.field_labels)}
        slots = []
        for field in Model.map(offer.model.file).fields(_METERED_FIELDS):
            label = field.name[:_LONGEST_LABEL]
            has_slot = label in labels or len(labels) < FIELD_SLOTS - 1
            slots.append(labels.setdefault(label if has_slot else "(other)", len(labels)))
        self.offer = offer
        self._note(field_labels=tuple(labels), field_slots=tuple(slots), loaded=self.status.loaded + 1)

    def _note(self, **changes: object) -> None:
        if self.offer:
            changes["model_published_at"] = self.offer.model.published_at
            changes["catalog_published_at"] = self.offer.catalog.published_at if self.offer.catalog else None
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


def _kind(problem: Problem | None) -> str | None:
    return problem.kind if problem else None


def _check_model(file: BinaryIO) -> str:
    return Model.map(file).checked().version


def _check_catalog(file: BinaryIO) -> str:
    return Catalog.map(file).checked().version
