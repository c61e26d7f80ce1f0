"""Checks of versions that are already stored, for the commands that give them traffic."""

from collections.abc import Callable, Iterator

from fmserve.models.model import Model
from fmserve.ranking.catalog import Catalog
from fmserve.ranking.suiting import why_unsuited
from fmserve.registry.publishing import ModelGuard, load_release
from fmserve.store import Snapshot, State, Store


def start_trial(store: Store, version: str, share: float, warn: Callable[[str], None]) -> State:
    """The version must pass the guards of `publish`."""

    def guard(snapshot: Snapshot) -> str | None:
        release = snapshot.state(store.series).find(version)
        assert release
        return ModelGuard(load_release(Model, store, release), store, warn)(snapshot)

    return store.start_trial(version, share, guard)


def describe_unsuited(store: Store, snapshot: Snapshot) -> Iterator[str]:
    """A sentence for each live model of `store`'s series, or of all if that is the catalogs, that the catalog fails."""
    if snapshot.catalogs.live is None:
        return
    catalog = load_release(Catalog, store.of("catalogs"), snapshot.catalogs.live)
    for name, state in snapshot.models.items():
        if state.live and (store.series.section == "catalogs" or store.series.name == name):
            model = load_release(Model, store.of("models", name), state.live)
            if reason := why_unsuited(catalog, model):
                yield (
                    f"warning: the live catalog {catalog.version} does not suit {model.version} of {name}: {reason}. "
                    "Servers serve the model all the same, with the catalog that they had if that suits it, or else "
                    "without `ads` and /rank. Publish or activate a catalog that suits it."
                )
