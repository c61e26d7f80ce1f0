"""From the stored indexes to a Snapshot: of either format, and for a writer even if they are lost."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace

from fmserve.store import index
from fmserve.store.backend import Backend, DamagedError
from fmserve.store.index import GarbledIndexError, Series, Snapshot, State


@dataclass(frozen=True)
class Basis:
    """What a change builds on."""

    snapshot: Snapshot
    stored: bytes | None  # The index's bytes, so that the commit can tell whether a rival came first.
    mending: str | None = None  # What had to be done to get the snapshot, as a sentence.


def read_snapshot(backend: Backend) -> Snapshot:
    while True:
        stored = backend.read_index()
        decoded = State() if stored is None else index.decode(stored, backend.name)
        if isinstance(decoded, Snapshot):
            return decoded
        snapshot = _join_format_1(backend, decoded)
        if stored is None or backend.read_index() == stored:  # Otherwise it may have been migrated between the reads.
            return snapshot


def read_basis(backend: Backend) -> Basis:
    """Mending loses no version. It loses no hold either, as long as the spare copy is there."""
    stored = backend.read_index()
    decoded = _decode_if_sound(backend, stored)
    if isinstance(decoded, Snapshot):
        return Basis(decoded, stored)

    from_spare = None if decoded else _decode_if_sound(backend, backend.read_index(spare=True))
    found = decoded or from_spare or State()
    listed = found if isinstance(found, Snapshot) else _join_format_1(backend, found)
    snapshot = _adopt_unlisted_files(backend, listed)
    mending = None
    if from_spare:
        mending = "The index was lost or garbled, and was rebuilt from its spare copy."
    elif not decoded and snapshot != listed:
        mending = (
            "The index and its spare copy were lost or garbled. The stored versions were kept, but which of them were "
            "live or held is not known: see `fmserve versions`, and activate those that should be live."
        )
    return Basis(snapshot, stored, mending)


def _decode_if_sound(backend: Backend, stored: bytes | None) -> Snapshot | State | None:
    with suppress(GarbledIndexError):
        return None if stored is None else index.decode(stored, backend.name)
    return None


def _join_format_1(backend: Backend, models: State) -> Snapshot:
    catalogs = _decode_if_sound(backend, backend.read_index("catalogs"))
    catalogs = catalogs or _decode_if_sound(backend, backend.read_index("catalogs", spare=True))
    if not isinstance(catalogs, State):
        catalogs = State()
    return Snapshot(models.generation + catalogs.generation, catalogs=catalogs).with_state(Series(), models)


def _adopt_unlisted_files(backend: Backend, snapshot: Snapshot) -> Snapshot:
    for file in sorted(backend.list_files(), key=lambda file: -file.release.published_at):
        state = snapshot.state(file.series)
        if state.get(file.release.version):
            continue
        with suppress(DamagedError):
            digest = hashlib.sha256()
            for piece in backend.read(file):
                digest.update(piece)
            release = replace(file.release, sha256=digest.hexdigest())
            snapshot = snapshot.with_state(file.series, replace(state, releases=(*state.releases, release)))
    return snapshot
