"""The store's contract. Each change reads the index, applies the policy, and commits unless a rival came first."""

import os
import re
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import BinaryIO, Self, Unpack

from fmserve.errors import StoreError, StoreUnreachableError, quote
from fmserve.files import Progress
from fmserve.store import policy, transfer
from fmserve.store.backend import Backend, Commit, DamagedError, NotReplicatedError
from fmserve.store.index import (
    DEFAULT_NAME,
    MAX_MODELS,
    NAME_PATTERN,
    VERSION_PATTERN,
    Release,
    ReleaseFacts,
    Section,
    Series,
    Snapshot,
    State,
    StoredFile,
    is_of_older_format,
)
from fmserve.store.index_reader import Basis, read_basis, read_snapshot

# Says why a version should get no traffic in this store. It is asked again whenever a rival commits first.
Guard = Callable[[Snapshot], str | None]


class LiveChangedError(StoreError):
    """The version that a file was derived from is no longer the live one. Nothing was changed."""


@dataclass(frozen=True)
class PublishResult:
    """What became of a published file. It is stored in any case."""

    version: str
    live: bool
    refusal: str | None  # If it was meant to go live and did not: a whole message, with the reason and the remedy.
    summary: str  # One sentence for a person.


class Store:
    """One series of a store. Threads may share it, and any number of processes may use the same place."""

    def __init__(self, backend: Backend, series: Series, store_option: str) -> None:
        """`store_option` is what a command needs to reach this store."""
        if not re.fullmatch(NAME_PATTERN, series.name):
            raise StoreError(
                "a model's name is 1 to 64 lower-case letters, digits, _ and -, and starts with a letter or a digit, "
                f"unlike {quote(series.name)}"
            )
        if series.section == "catalogs" and series.name != DEFAULT_NAME:
            raise StoreError("all models share one catalog, so it takes no name")
        self._backend, self._store_option = backend, store_option
        self.series = series
        self.name = backend.name  # Never holds a password.
        self.identity = backend.identity  # The same for every way to spell one place, and for all its series.
        self.poll_seconds = backend.poll_seconds  # How often a server should take a snapshot.
        self.title = self.name if series.name == DEFAULT_NAME else f"{self.name} as {series.name}"

    def of(self, section: Section, name: str = DEFAULT_NAME) -> "Store":
        """Another series of this store. The two share their connections, so closing one closes both."""
        return Store(self._backend, Series(section, name), self._store_option)

    def command(self, words: str) -> str:
        """A command that acts on this series, for a message to suggest."""
        name = "" if self.series.name == DEFAULT_NAME else f"--name {self.series.name}"
        flag = "--catalog" if self.series.section == "catalogs" else name
        return " ".join(filter(None, ("fmserve", words, flag, self._store_option)))

    def snapshot(self, *, has_existed: bool = False) -> Snapshot:
        """One consistent picture of all series. A store that does not exist is empty, unless it `has_existed`."""
        snapshot = read_snapshot(self._backend)
        if has_existed and not snapshot.generation and self._backend.has_vanished():
            raise StoreUnreachableError(f"{self.name} has vanished: the folder is gone, or no longer mounted")
        return snapshot

    def snapshot_for_change(self) -> Snapshot:
        """What the next change would build on, and so what its checks must look at: a lost index is rebuilt for it."""
        return read_basis(self._backend).snapshot

    def state(self) -> State:
        return self.snapshot().state(self.series)

    def why_stale(self) -> str | None:
        """Why snapshots may be out of date although the store answers."""
        return self._backend.why_stale()

    def fetch(self, release: Release, out: BinaryIO, progress: Progress | None = None) -> None:
        """Copy a release to `out`. What was written is to be trusted only if this returns."""
        for piece in transfer.read_checked(self._backend, StoredFile(self.series, release), progress):
            out.write(piece)

    def fingerprint(self, release: Release) -> str:
        """Check a release's size without reading it. The result changes when its bytes are stored anew."""
        return self._backend.fingerprint(StoredFile(self.series, release))

    def publish(
        self,
        file: BinaryIO,
        version: str,
        *,
        activate: bool = True,
        guard: Guard | None = None,
        if_live: str | None = None,
        through_hold: bool = False,
        keep: int | None = None,
        amend: Callable[[State, State], State] | None = None,
        progress: Progress | None = None,
        **facts: Unpack[ReleaseFacts],
    ) -> PublishResult:
        """Store the whole of a seekable file, and make it live unless the policy, the gate or the guard objects.

        With `if_live`, raises LiveChangedError unless that version ("" for none) is live at the moment of the change.
        `amend` is given the states before and after, and returns the one to commit. If it raises, nothing changes.
        """
        if not re.fullmatch(VERSION_PATTERN, version):
            raise StoreError(f"a version is 1 to 64 digits and lower-case letters, not {version!r}")
        if keep is not None and keep < 1:
            raise StoreError(f"keep must be at least 1, not {keep}")
        file.seek(0, os.SEEK_END)
        release = Release(version, file.tell(), "", 0, **facts)
        terms = policy.PublishOptions(activate, through_hold, keep)
        uploaded = None
        with ExitStack() as cleanup:
            while True:
                basis = read_basis(self._backend)
                old = basis.snapshot.state(self.series)
                self._require_room_for_name(basis.snapshot)
                self._require_live(old, if_live)
                objection = policy.objection_to_publishing(self.series, old, release, terms)
                if guard and activate and not objection and not old.is_live(version):
                    objection = guard(basis.snapshot)

                stored = uploaded or transfer.find_same_bytes(self._backend, self.series, old.get(version), file)
                if stored is None:
                    upload = transfer.upload(self._backend, StoredFile(self.series, release), file, progress)
                    uploaded = cleanup.enter_context(upload)
                    continue  # The store may have changed meanwhile.
                release = replace(
                    release, sha256=stored.sha256, upload=stored.upload, published_at=round(time.time(), 3)
                )

                new = policy.publish(old, release, terms, is_refused=objection is not None)
                new = amend(old, new) if amend else new
                if (keep or not old.is_live(version)) and not basis.mending:
                    new = policy.prune(new, self._backend.default_keep, version, was_edited=through_hold)
                if self._commit(basis, new, StoredFile(self.series, release) if uploaded else None):
                    break

        summary = self._describe(version, old, new, objection, was_uploaded=uploaded is not None)
        if basis.mending:
            summary += f"\n{basis.mending}"
        return PublishResult(version, new.is_live(version), summary if objection else None, summary)

    def activate(self, version: str) -> Release:
        """Make a stored version, or the only one that starts so, live. This ends a hold and a trial."""
        return self._switch(lambda snapshot, state: policy.activate(state, self._find(snapshot, version).version))

    def rollback(self) -> Release:
        """End any trial, make the version that was live before this one live again, and hold the series there."""

        def change(snapshot: Snapshot, state: State) -> State:
            if not state.history:
                raise StoreError(f"{self._lacks(snapshot, 'nothing live')}, so nothing to roll back")
            if state.withdrawn and self.series.section == "models":
                remedy = self.command(f"activate {state.history[0]}")
                raise StoreError(f"the model {self.series.name} is retired. To bring it back, run: {remedy}")
            if len(state.history) == 1 and not state.trial and not state.withdrawn:
                raise StoreError(f"{self.title} holds no version that was live before {state.history[0]}")
            return policy.roll_back(state)

        return self._switch(change)

    def start_trial(self, version: str, share: float, guard: Guard | None = None) -> State:
        """Send a share of the traffic to a stored version, or change the share of its trial."""
        if not 0 < share <= 1:
            raise StoreError(f"a trial's share is above 0 and at most 1, such as 0.1 for a tenth, not {share:g}")

        def change(snapshot: Snapshot, state: State) -> State:
            release = self._find(snapshot, version)
            if state.live is None or state.live == release:
                raise StoreError(f"a trial needs another version than {release.version} to be live in {self.title}")
            # Nothing may stand in the way of giving a version less traffic.
            if not (state.trial and state.trial.version == release.version and share <= state.trial.share):
                if objection := policy.objection(state, release) or (guard(snapshot) if guard else None):
                    remedy = f". To end the hold, run: {self.command(f'activate {state.live.version}')}"
                    raise StoreError(f"{release.version} gets no trial: {objection}{remedy if state.held else ''}")
                transfer.verify(self._backend, StoredFile(self.series, release))
            return policy.set_trial(state, release.version, share, secrets.token_hex(8))

        return self._change(change)[1]

    def stop_trial(self) -> State:
        """Returns the state as it was before."""

        def change(snapshot: Snapshot, state: State) -> State:
            if not state.releases:
                raise StoreError(self._lacks(snapshot, "no version"))
            return replace(state, trial=None)

        return self._change(change)[0]

    def record(self, change: Callable[[State], State]) -> None:
        """Change what is recorded of the series. `change` must leave its versions and its history as they are."""
        self._change(lambda _, state: change(state))

    def withdraw(self) -> Release | None:
        """Leave no catalog live, until a publish, an activation or a rollback. Returns what was live."""
        return self._change(lambda _, state: policy.withdraw(state) if state.live else state)[0].live

    def retire(self, *, delete: bool = False) -> State:
        """Withdraw a model, which servers then drop. Its versions stay unless they are deleted."""

        def change(snapshot: Snapshot, state: State) -> State:
            if not state.releases:
                raise StoreError(self._lacks(snapshot, "no version"))
            if state.live and sum(other.live is not None for other in snapshot.models.values()) == 1:
                raise StoreError(f"{self.series.name} is the only live model in {self.name}, so it cannot be retired")
            return State() if delete else policy.withdraw(state)

        return self._change(change)[1]

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _describe(self, version: str, old: State, new: State, objection: str | None, was_uploaded: bool) -> str:
        if old.is_live(version):
            return f"{version} is already live in {self.title}" + ("; its copy was repaired." if was_uploaded else ".")
        if new.is_live(version):
            trial = f" The trial of {new.trial.version} goes on against it." if new.trial else ""
            return f"{version} is live in {self.title}.{trial}"
        return (
            f"{version} is stored in {self.title} but not live: {objection or 'as asked'}. "
            f"To make it live, run: {self.command(f'activate {version}')}"
        )

    def _find(self, snapshot: Snapshot, version: str) -> Release:
        state = snapshot.state(self.series)
        if release := state.find_current(version):
            return release
        if matches := state.starting_with(version):
            raise StoreError(f"{self.title}: {version!r} could be {' or '.join(m.version for m in matches)}")
        lack = self._lacks(snapshot, f"no version {quote(version)}")
        for series in snapshot.all_series():
            if series.section != "paused" and snapshot.state(series).find(version):
                option = "--catalog" if series.section == "catalogs" else f"--name {series.name}"
                raise StoreError(f"{lack}. That is a version of {option}")
        raise StoreError(f"{lack}. It has: {', '.join(release.version for release in state.releases) or 'none'}")

    def _lacks(self, snapshot: Snapshot, what: str) -> str:
        if self.series.section == "catalogs" or {*snapshot.models, self.series.name} == {DEFAULT_NAME}:
            return f"{self.name} has {what} among its {self.series.section}"
        names = ", ".join(snapshot.models) or "none"
        return f"{self.name} has {what} for the model {self.series.name} (its models: {names})"

    def _require_live(self, state: State, version: str | None) -> None:
        if version not in (None, state.live.version if state.live else ""):
            raise LiveChangedError(f"another version has become live in {self.title}")

    def _require_room_for_name(self, snapshot: Snapshot) -> None:
        names = [*snapshot.models, *snapshot.retired]
        if self.series.section == "models" and self.series.name not in names and len(names) >= MAX_MODELS:
            raise StoreError(
                f"{self.name} has {len(names)} models, retired ones included, and may have at most {MAX_MODELS}. "
                f"To make room, run: {self.of('models').command('retire NAME --delete')}"
            )

    def _switch(self, change: Callable[[Snapshot, State], State]) -> Release:
        """Move the live pointer, but never to bytes that a server would refuse."""

        def checked_change(snapshot: Snapshot, state: State) -> State:
            new = change(snapshot, state)
            assert new.live
            transfer.verify(self._backend, StoredFile(self.series, new.live))
            return new

        live = self._change(checked_change)[1].live
        assert live
        return live

    def _change(self, change: Callable[[Snapshot, State], State]) -> tuple[State, State]:
        """Returns the states before and after."""
        while True:
            basis = read_basis(self._backend)
            old = basis.snapshot.state(self.series)
            try:
                new = change(basis.snapshot, old)
            except DamagedError as error:
                if self._backend.read_index() != basis.stored:
                    continue  # A rival may have cleared it while it was read.
                raise StoreError(f"{error}, or choose another version. Nothing was changed") from None
            if self._commit(basis, new, None):
                return old, new

    def _commit(self, basis: Basis, state: State, arrival: StoredFile | None) -> bool:
        old = basis.snapshot
        new = policy.move_demo_catalog(old, old.with_state(self.series, state))
        if new != old or basis.mending:
            new = policy.number(old, new, time.time(), secrets.token_hex(8))
        elif not old.lineage or is_of_older_format(basis.stored):
            return True  # Only a change may migrate a store.
        # Even an unchanged index is written, so that repeating a command tells whether the replicas have it by now.
        try:
            return self._backend.commit(Commit(basis.stored, old, new, arrival))
        except NotReplicatedError as error:
            now = f", where {state.live.version} is now live" if state.live else ""
            raise NotReplicatedError(
                f"the change is made on the primary of {self.title}{now}, but {error}. A failover would undo it. "
                "Do not repeat a rollback, which would go back further. Repair the replicas, and then check that the "
                f"change still stands: {self.command('versions')}"
            ) from None
