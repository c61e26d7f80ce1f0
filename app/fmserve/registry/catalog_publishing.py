"""Whole catalogs into a store, checked against every model that gets traffic and against the live catalog."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.compatibility import encode_for_model, why_unsuited
from fmserve.catalog.value_codes import AdLocator
from fmserve.errors import InputError, ModelError, listed, quote
from fmserve.files import Progress
from fmserve.kernels.hash_table import ABSENT
from fmserve.logger import logger
from fmserve.models.model import Model
from fmserve.registry.publishing import NotActivatedError, fetched, load_release, scratch_file
from fmserve.store import DEFAULT_NAME, DEFAULT_STORE, DamagedError, PublishResult, Release, Snapshot, Store, open_store


class CatalogMatch(NamedTuple):
    """How a catalog's ads go with a store's models."""

    notes: list[str]  # For each model, the columns that it uses and the values that it has not seen.
    unchecked: str | None  # Why one of them could not be asked.


def publish_catalog(catalog: Catalog, store: str | Path = DEFAULT_STORE) -> str:
    """Make a catalog the store's live one, and return its version.

    Raises NotActivatedError if it was stored but not made live: a rollback holds the catalog, it would drop over half
    of the live ads, or a live model cannot be read to check it.
    """
    with open_store(os.fspath(store), "catalogs") as catalogs:
        outcome, _ = store_catalog(catalog, catalogs, logger.warning)
    if outcome.refusal:
        raise NotActivatedError(outcome.refusal, outcome.version)
    return outcome.version


def store_catalog(
    catalog: Catalog,
    catalogs: Store,
    warn: Callable[[str], None],
    place: AdLocator | None = None,
    progress: Progress | None = None,
) -> tuple[PublishResult, list[str]]:
    """Raises InputError if servers would refuse it. Also returns notes for the person who publishes it."""
    snapshot = catalogs.snapshot_for_change()
    notes, objection = check_fit(catalog, catalogs, snapshot, place)
    for column, cell in catalog.values_holding("|").items():
        notes.append(f"`where` takes {quote(cell)} in {quote(column)} as one value. If it is several, give --list.")
    release = snapshot.catalogs.live
    if release and release.version != catalog.version and not release.demo:
        try:
            live = load_release(Catalog, catalogs, release)
        except (DamagedError, ModelError) as error:  # Publishing is how such a catalog is mended.
            warn(f"The live catalog cannot be read, so this one was not compared with it: {error}.")
        else:
            objection = objection or _drops_too_many(catalog, live) or _lacks_a_list(catalog, live)
            if resumed := describe_resumed(catalog, live):
                warn(resumed)
            if columns := _left_out_columns(catalog, live):
                catalog = catalog.with_empty_columns(columns)
                notes.append(f"No ad has a value for these any more, and `where` still takes them: {listed(columns)}.")
    return write_catalog(catalog, catalogs, guard=lambda _: objection, progress=progress), notes


def write_catalog(catalog: Catalog, catalogs: Store, **options: Any) -> PublishResult:
    """Unchecked. The options are those of `Store.publish`."""
    with scratch_file() as file:
        catalog.container.write(file)
        return catalogs.publish(file, catalog.version, demo=catalog.demo, **options)


def check_fit(catalog: Catalog, store: Store, snapshot: Snapshot, place: AdLocator | None) -> CatalogMatch:
    """Raises InputError if the ads do not suit one of the live or trial versions."""
    notes, unchecked = [], None
    for name, release, title in _models_with_traffic(snapshot):
        try:
            with fetched(store.of("models", name), release) as file:
                model = Model.map(file).checked()
        except (DamagedError, ModelError) as error:
            unchecked = f"{title}, {release.version}, cannot be read to check the ads against it ({error})"
            continue
        try:
            notes.append(f"{title[0].upper()}{title[1:]} {_use_of_columns(catalog, model, place)}")
        except InputError as error:
            raise InputError(f"{error} (checked against {title}, {release.version})") from None
    return CatalogMatch(notes if notes or unchecked else ["No model is live yet to check them against."], unchecked)


def describe_resumed(catalog: Catalog, live: Catalog) -> str | None:
    """A whole catalog may have been exported before some of its ads were paused."""
    ids = live.paused.some(np.flatnonzero(catalog.find(live.paused) != ABSENT).tolist())
    return f"warning: this catalog resumes {len(ids):,} ad(s) that had been removed: {listed(ids)}." if ids else None


def describe_unsuited(store: Store, snapshot: Snapshot) -> Iterator[str]:
    """A sentence for each live model of `store`'s series, or of all if that is the catalogs, that the catalog fails."""
    assert snapshot.catalogs.live
    catalog = load_release(Catalog, store.of("catalogs"), snapshot.catalogs.live)
    for name, state in snapshot.models.items():
        if state.live and (store.series.section == "catalogs" or store.series.name == name):
            model = load_release(Model, store.of("models", name), state.live)
            if reason := why_unsuited(catalog, model):
                yield (
                    f"warning: the live catalog {catalog.version} does not suit {model.version} of {name}: {reason}. "
                    "Servers serve the model all the same: with the catalog that they had if that suits it, which no "
                    "edit or pause reaches, or else without `ads` and /rank. Publish or activate a catalog that suits "
                    "it."
                )


def _models_with_traffic(snapshot: Snapshot) -> Iterator[tuple[str, Release, str]]:
    for name, state in snapshot.models.items():
        model = "model" if name == DEFAULT_NAME else f"model {name}"
        if state.live:
            yield name, state.live, f"the live {model}"
        if state.trial and (release := state.get(state.trial.version)):
            yield name, release, f"the {model} on trial"


def _use_of_columns(catalog: Catalog, model: Model, place: AdLocator | None) -> str:
    unseen: Counter[int] = Counter()
    for run, encoder in encode_for_model(catalog, model, place):
        entries = encoder.workspace.entries[: encoder.workspace.part_starts[run.stop - run.start + 1]]
        unseen.update(entries["field"][entries["unseen"]].tolist())
    used = [column for column in catalog.columns() if model.vocabulary.names.find(column) != ABSENT]
    others = [column for column in catalog.columns() if column not in used]
    note = f"uses these columns: {listed(used, 50) or 'none'}. It does not use: {listed(others, 50) or 'none'}."
    counts = ", ".join(f"{count:,} in {model.vocabulary.field_name(field)!r}" for field, count in unseen.most_common())
    return f"{note} Values that it has not seen: {counts}." if counts else note


def _drops_too_many(catalog: Catalog, live: Catalog) -> str | None:
    dropped = int((catalog.find(live.ids) == ABSENT).sum())
    if 2 * dropped <= len(live):
        return None
    return f"it would drop {dropped:,} of the {len(live):,} live ads (--update changes some ads and keeps the rest)"


def _lacks_a_list(catalog: Catalog, live: Catalog) -> str | None:
    for column, separator in live.separators.items():
        if column not in catalog.separators and (cell := catalog.values_holding(separator).get(column)):
            return f"it takes {quote(cell)} as one value, and the live catalog was given --list for {quote(column)}"
    return None


def _left_out_columns(catalog: Catalog, live: Catalog) -> list[str]:
    """The live columns that records leave out for want of a value. A new column may be one of them, renamed."""
    if catalog.has_header or not set(catalog.all_columns()) <= set(live.all_columns()):
        return []
    return [column for column in live.all_columns() if column not in catalog.all_columns()]
