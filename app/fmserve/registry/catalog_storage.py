"""Reading and writing the files that a catalog's commands work on, while rival commands change the store."""

from collections.abc import Callable
from typing import Any, TypeVar

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.paused_list import PausedList
from fmserve.models.container import Container
from fmserve.models.model import Model
from fmserve.registry.publishing import fetched, scratch_file
from fmserve.store import DamagedError, LiveChangedError, PublishResult, Release, Snapshot, Store

Result = TypeVar("Result")
Stored = TypeVar("Stored", Model, Catalog, PausedList)


def until_no_rival(store: Store, attempt: Callable[[Snapshot], Result]) -> Result:
    """Try again, on a new snapshot, for as long as the attempt raises LiveChangedError."""
    while True:
        try:
            return attempt(store.snapshot_for_change())
        except LiveChangedError:
            continue


def load_unless_cleared(kind: type[Stored], store: Store, release: Release) -> Stored:
    """Raises LiveChangedError if a rival has cleared the version, or stored it anew, since the snapshot."""
    try:
        with fetched(store, release) as file:
            return kind.map(file).checked()
    except DamagedError as error:
        stored = store.snapshot_for_change().state(store.series).get(release.version)
        if stored is None or stored.upload != release.upload:
            raise LiveChangedError(str(error)) from None
        raise


def write_file(container: Container, store: Store, **options: Any) -> PublishResult:
    """The options are those of `Store.publish`."""
    with scratch_file() as file:
        container.write(file)
        return store.publish(file, container.version, **options)
