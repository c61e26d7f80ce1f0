"""The index: which versions a store holds, under which names, and which of them are live."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, NamedTuple, Self, TypedDict, TypeVar, cast

import msgspec

from fmserve.errors import StoreError
from fmserve.store.learning import ClickCounts, LastRun, Stretch, Time

FORMAT = 3
DEFAULT_NAME = "default"
MAX_MODELS = 32

# These become parts of paths and keys. Small letters only, because some file systems ignore case.
VERSION_PATTERN = "[0-9a-z]{1,64}"
NAME_PATTERN = "[0-9a-z][0-9a-z_-]{0,63}"
SERIES_PATTERN = f"catalogs|paused|models|models-{NAME_PATTERN}"

Section = Literal["models", "catalogs", "paused"]
_Version = Annotated[str, msgspec.Meta(pattern=rf"\A{VERSION_PATTERN}\Z")]
_Name = Annotated[str, msgspec.Meta(pattern=rf"\A{NAME_PATTERN}\Z")]
_UploadId = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{0,32}\Z")]


class GarbledIndexError(StoreError):
    """The index is there, but it is not one."""


class Series(NamedTuple):
    """Whose versions are meant: those of one named model, the catalogs, or the lists of paused ads."""

    section: Section = "models"
    name: str = DEFAULT_NAME

    @property
    def path(self) -> str:
        """Where its files lie in a store."""
        return self.section if self.name == DEFAULT_NAME else f"{self.section}-{self.name}"

    @classmethod
    def at(cls, path: str) -> Self:
        section, _, name = path.partition("-")
        return cls(cast(Section, section), name or DEFAULT_NAME)


@dataclass(frozen=True)
class Release:
    """One stored version."""

    version: _Version
    size: Annotated[int, msgspec.Meta(ge=0, le=2**40)]
    sha256: str
    published_at: Time
    negative_rate: float | None = None
    demo: bool = False
    gate_objection: str | None = None
    upload: _UploadId = ""  # Of the one that brought its bytes.
    parent: str | None = None  # The version that it was trained from.
    # How far its click rate may be from the live model's. None once a gate or a person has settled that.
    max_shift: float | None = None
    learnt_until: Time | None = None  # `retrain` goes on from here.
    last_sound: ClickCounts | None = None  # By this version, on the last impressions that `retrain` found sound.
    may_list_paused: bool = False  # A catalog from a store of format 2, where its own file listed the paused ads.


class ReleaseFacts(TypedDict, total=False):
    """The fields of a Release that its publisher gives."""

    negative_rate: float | None
    demo: bool
    gate_objection: str | None
    parent: str | None
    max_shift: float | None
    learnt_until: float | None
    last_sound: ClickCounts | None


class StoredFile(NamedTuple):
    series: Series
    release: Release


@dataclass(frozen=True)
class Trial:
    """A share of the traffic goes to a version that is not live.

    The salt decides which units make up that share, and identifies the trial while `retrain` changes its version.
    """

    version: _Version
    share: Annotated[float, msgspec.Meta(gt=0, le=1)]
    salt: str
    earlier: tuple[str, ...] = ()  # The challenger's earlier versions, oldest first. They need not be stored.


@dataclass(frozen=True)
class State:
    """A series at one moment."""

    generation: int = 0  # The store's, when this series last changed.
    releases: tuple[Release, ...] = ()  # Newest first.
    history: tuple[str, ...] = ()  # The live version, then those that rollbacks would reach, in turn.
    held: bool = False
    withdrawn: bool = False  # Nothing is live, on purpose. The history starts with the version that was.
    trial: Trial | None = None
    challenger: str | None = None  # The newest version that was stored without being meant to go live.
    keep: Annotated[int, msgspec.Meta(ge=1)] | None = None
    rolled_back: tuple[str, ...] = ()  # Versions that a person went back from, newest first. They need not be stored.
    excluded: tuple[Stretch, ...] = ()  # Whose impressions are not to be learnt, in order.
    last_run: LastRun | None = None

    @property
    def live(self) -> Release | None:
        return self.get(self.history[0]) if self.history and not self.withdrawn else None

    def is_live(self, version: str) -> bool:
        return self.live is not None and self.live.version == version

    def get(self, version: str) -> Release | None:
        return next((release for release in self.releases if release.version == version), None)

    def starting_with(self, prefix: str) -> list[Release]:
        return [release for release in self.releases if prefix and release.version.startswith(prefix.lower())]

    def find(self, prefix: str) -> Release | None:
        """The release with this version, or the only one whose version starts so."""
        matches = self.starting_with(prefix)
        return matches[0] if len(matches) == 1 else self.get(prefix.lower())

    def find_current(self, prefix: str) -> Release | None:
        """As `find`, but any of the versions that a running trial has had stands for its newest."""
        found, trial = self.find(prefix), self.trial
        named = [
            version for version in (trial.earlier if trial and prefix else ()) if version.startswith(prefix.lower())
        ]
        if trial and named and all(release.version in named for release in self.starting_with(prefix)):
            return self.get(trial.version)
        return found

    def with_release(self, release: Release) -> Self:
        """Change what is recorded of a stored version."""
        return replace(
            self, releases=tuple(release if old.version == release.version else old for old in self.releases)
        )


@dataclass(frozen=True)
class Snapshot:
    """A whole store at one moment."""

    generation: int = 0  # Rises with each change. It is 0 in a store that has no index.
    lineage: str = ""  # A random id that changes only when a store starts afresh. Format 1 has none.
    models: Mapping[_Name, State] = field(default_factory=dict)
    retired: Mapping[_Name, State] = field(default_factory=dict)
    catalogs: State = State()
    paused: State = State()

    def state(self, series: Series) -> State:
        if series.section != "models":
            return self.catalogs if series.section == "catalogs" else self.paused
        return self.models.get(series.name) or self.retired.get(series.name) or State()

    def with_state(self, series: Series, state: State) -> Self:
        """A model that is withdrawn counts as retired, and one that has no versions is left out."""
        if series.section != "models":
            return replace(self, catalogs=state) if series.section == "catalogs" else replace(self, paused=state)
        states = dict(sorted({**self.models, **self.retired, series.name: state}.items()))
        return replace(
            self,
            models={name: other for name, other in states.items() if other.releases and not other.withdrawn},
            retired={name: other for name, other in states.items() if other.releases and other.withdrawn},
        )

    def all_series(self) -> list[Series]:
        return [
            *(Series("models", name) for name in (*self.models, *self.retired)),
            Series("catalogs"),
            Series("paused"),
        ]

    def files(self) -> Iterator[StoredFile]:
        return (StoredFile(series, release) for series in self.all_series() for release in self.state(series).releases)

    def no_older_than(self, seen: "Snapshot") -> "Snapshot":
        """This snapshot, but with what `seen` says wherever the store has gone back since, as after a failover."""
        if not self.generation or not seen.lineage or self.lineage not in (seen.lineage, ""):
            return self
        if self.generation < seen.generation:
            return seen
        newest = self
        for series in seen.all_series():
            if 0 < self.state(series).generation < seen.state(series).generation:
                newest = newest.with_state(series, seen.state(series))
        return newest


class _Header(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


_Decoded = TypeVar("_Decoded")


def encode(snapshot: Snapshot) -> bytes:
    return msgspec.json.format(msgspec.json.encode({"format": FORMAT, **msgspec.to_builtins(snapshot)})) + b"\n"


def is_of_older_format(index: bytes | None) -> bool:
    return index is None or msgspec.json.decode(index, type=_Header).format < FORMAT


def decode(index: bytes, store_name: str) -> Snapshot | State:
    """An index of format 1 covers only one section, and so gives a State. Format 2 only lacks some keys."""

    def read(kind: type[_Decoded]) -> _Decoded:
        try:
            return msgspec.json.decode(index, type=kind)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise _garbled(store_name, str(error)) from None

    if (found := read(_Header).format) > FORMAT:
        raise StoreError(
            f"{store_name}: the index has format {found}, and this fmserve reads up to {FORMAT}. Upgrade fmserve"
        )
    decoded = read(State) if found == 1 else read(Snapshot)
    states = [decoded] if isinstance(decoded, State) else map(decoded.state, decoded.all_series())
    if decoded.generation < 1 or not all(map(_has_what_it_names, states)):
        raise _garbled(store_name, "it contradicts itself")
    if found == 2 and isinstance(decoded, Snapshot):
        releases = tuple(replace(release, may_list_paused=True) for release in decoded.catalogs.releases)
        return replace(decoded, catalogs=replace(decoded.catalogs, releases=releases))
    return decoded


def _has_what_it_names(state: State) -> bool:
    return all(map(state.get, [*state.history, *([state.trial.version] if state.trial else [])]))


def _garbled(store_name: str, cause: str) -> GarbledIndexError:
    return GarbledIndexError(f"{store_name}: the index is garbled ({cause}). The next publish repairs it")
