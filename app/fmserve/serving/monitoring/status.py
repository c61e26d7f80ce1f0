"""What the supervisor knows, as each worker is told it."""

from dataclasses import dataclass
from typing import Literal

import msgspec

from fmserve.store.learning import LastRun

# docs/operations.md gives the causes and the remedy of each.
ProblemKind = Literal["unreachable", "index", "behind", "empty", "model", "catalog", "trial", "worker"]
ScoreTotal = tuple[float, float]  # How many scores, and their sum.


@dataclass(frozen=True)
class ServerProblem:
    kind: ProblemKind
    message: str
    model: str | None = None  # Its name, unless the problem is the whole server's.
    version: str | None = None  # That of the file at fault, if one is.
    loaded: bool = False  # Whether this server has a sound copy of that file, so that only the store's is at fault.


@dataclass(frozen=True)
class StoredState:
    """A model's versions, or the catalog's, as the next command would find them in the store."""

    live: str | None
    previous: str | None  # The one that was live before it.
    trial: str | None
    held: bool
    versions: tuple[str, ...]
    damaged: tuple[str, ...]  # Those that this server has found to be so. No command makes one live.


class DeploymentStatus(msgspec.Struct, frozen=True):
    version: str
    published_at: float
    catalog: str | None
    catalog_published_at: float | None
    slot: int  # Where the metrics count its scores.
    field_slots: tuple[int, ...]  # And each of its fields.
    paused: str | None = None  # The version of the list of paused ads.


class TrialStatus(msgspec.Struct, frozen=True):
    deployment: DeploymentStatus
    share: float
    salt: str
    # What the slots of the live side and of this one held when it began here.
    counted_before: tuple[ScoreTotal, ScoreTotal]
    counted_since: float  # And when that was.
    first_version: str | None = None  # `retrain` gives the challenger later ones.


class RouteStatus(msgspec.Struct, frozen=True):
    live: DeploymentStatus
    trial: TrialStatus | None = None

    @property
    def sides(self) -> dict[str, DeploymentStatus]:
        return {"live": self.live, "trial": self.trial.deployment} if self.trial else {"live": self.live}


class ModelStatus(msgspec.Struct, frozen=True):
    """What the store asks for under one name, whether or not that is served."""

    wanted: str | None
    pinned: str | None
    held: bool
    loading: bool
    learnt_until: float | None = None
    last_run: LastRun | None = None
    trial_learnt_until: float | None = None
    stored: StoredState | None = None  # None while the store can take no command.


@dataclass(frozen=True)
class Workers:
    count: int = 0
    serving: int = 0  # Those that listen, and serve just these routes.
    behind: int = 0  # Those that may still answer with others. The rest are starting, and answer nothing.


class Status(msgspec.Struct, frozen=True, kw_only=True):
    """What to serve, and all else for `/model`, the probes and the metrics."""

    store: str
    generation: int = 0
    ready: bool = False
    routes: dict[str, RouteStatus] = {}
    models: dict[str, ModelStatus] = {}
    catalog_held: bool = False
    stored_catalogs: StoredState | None = None
    problems: tuple[ServerProblem, ...] = ()
    workers: Workers = Workers()
    loaded: int = 0
    refused: int = 0
    field_labels: dict[int, tuple[str, str, str]] = {}  # The model's name, side and field, for each slot in use.

    @property
    def reachable(self) -> bool:
        return not any(problem.kind == "unreachable" for problem in self.problems)

    def why_not_served(self, name: str) -> str:
        causes = [problem.message for problem in self.problems if problem.model == name]
        return "; ".join(causes) or ("it is loading" if self.models[name].wanted else "it has no live version")
