"""What a new catalog is held against: every model that gets traffic, and the live catalog."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from fmserve.catalog.ad_columns import AdColumns, AdLocator
from fmserve.catalog.catalog import Catalog
from fmserve.catalog.compatibility import count_unseen, why_unsuited
from fmserve.errors import InputError, ModelError, listed, quote
from fmserve.features.text.bracketed_lists import items_in_brackets
from fmserve.features.text.rounded_ids import rounded_id_error, rounded_ids
from fmserve.features.text.texts import Texts
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.registry.catalog_storage import load_unless_cleared
from fmserve.store import DEFAULT_NAME, DamagedError, Release, Snapshot, Store

_MOST_BID_SHIFT = 10
_SAMPLE = 1000


class CatalogMatch(NamedTuple):
    """How a catalog's ads go with a store's models."""

    notes: list[str]  # For each model, the columns that it uses and the values that it has not seen.
    unchecked: str | None  # Why one of them could not be asked.
    live_models: dict[str, Model]


def read_models(store: Store, snapshot: Snapshot) -> list[Future[Model]]:
    """Start reading the live and trial versions on another core."""
    thread = ThreadPoolExecutor(1)
    models = [
        thread.submit(load_unless_cleared, Model, store.of("models", name), release)
        for name, release, _ in _models_with_traffic(snapshot)
    ]
    thread.shutdown(wait=False)
    return models


def check_fit(catalog: Catalog, models: list[Future[Model]], snapshot: Snapshot, place: AdLocator) -> CatalogMatch:
    """Raises InputError if the ads do not suit one of the models that `read_models` gave."""
    notes, unchecked, live_models = [], None, dict[str, Model]()
    for (name, release, title), reading in zip(_models_with_traffic(snapshot), models, strict=True):
        try:
            model = reading.result()
        except (DamagedError, ModelError) as error:
            unchecked = f"{title}, {release.version}, cannot be read to check the ads against it ({error})"
            continue
        live_models.setdefault(name, model)
        try:
            notes.append(f"{title[0].upper()}{title[1:]} {_use_of_columns(catalog, model, place)}")
        except InputError as error:
            raise InputError(f"{error} (checked against {title}, {release.version})") from None
    notes = notes if notes or unchecked else ["No model is live yet to check them against."]
    return CatalogMatch(notes, unchecked, live_models)


def describe_unsuited(catalog: Catalog, models: dict[str, Model]) -> Iterator[str]:
    """A sentence for each model that the live catalog fails."""
    for name, model in models.items():
        if reason := why_unsuited(catalog, model):
            yield (
                f"warning: the live catalog {catalog.version} does not suit {model.version} of {name}: {reason}. "
                "Servers serve the model all the same: with the catalog that they had if that suits it, which pauses "
                "reach and updates do not, or else without `ads` and /rank. Publish or activate one that suits it."
            )


def describe_unsplit_lists(ads: AdColumns) -> Iterator[str]:
    for name, column in ads.columns.items():
        if name not in ads.separators:
            text = column.values.data.tobytes()
            marks = [at for at in map(text.find, (b"|", b"[", b"{")) if at >= 0]
            cells = column.values.some(np.searchsorted(column.values.offsets, marks, "right") - 1)
            if cell := next((cell for cell in cells if "|" in cell or items_in_brackets(cell)), None):
                yield f"`where` takes {quote(cell)} in {quote(name)} as one value. If it is a list, give --list."


def refuse_rounded_ids(ads: AdColumns, live: Catalog | None) -> None:
    """Such an id would make a new ad, and leave the real one as it was."""
    ids = ads.ids()
    new = np.flatnonzero(live.find(ids) == ABSENT) if live else np.arange(ids.count)
    known = live.ids.some(range(0, len(live), len(live) // _SAMPLE + 1)) if live else []
    texts = ids.some((new if ord("+") in ids.data else new[:_SAMPLE]).tolist())  # One exponent is enough to tell.
    if rounded := rounded_ids(texts, known):
        raise rounded_id_error(ads.place(int(new[texts.index(rounded[0])])), rounded[0])


def why_held_back(catalog: Catalog, live: Catalog, paused: Texts) -> str | None:
    """What makes a catalog look like a mistake. To leave out a paused ad is none."""
    served = np.delete(catalog.find(live.ids), live.pausing(paused).paused_ads)
    if 2 * (dropped := np.count_nonzero(served == ABSENT)) > len(served):
        return f"it would drop {dropped:,} of the {len(served):,} live ads (--update changes some and keeps the rest)"
    if len(live.bids) and not len(catalog.bids):
        return "it has no bids and the live catalog has, so /rank by value would fail (--bid names their column)"
    return why_bids_are_suspect(catalog, live)


def why_bids_are_suspect(catalog: Catalog, live: Catalog) -> str | None:
    """A bid of 0 is the same in any unit, so the median leaves those out."""
    new, old = (float(np.median(some.bids[some.bids > 0])) if some.bids.any() else 0.0 for some in (catalog, live))
    if old and (not new or round(max(new / old, old / new), 9) >= _MOST_BID_SHIFT):
        return f"it would move the median bid from {old:g} to {new:g}, as a change of units would"
    return None


def _models_with_traffic(snapshot: Snapshot) -> Iterator[tuple[str, Release, str]]:
    for name, state in snapshot.models.items():
        model = "model" if name == DEFAULT_NAME else f"model {name}"
        if state.live:
            yield name, state.live, f"the live {model}"
        if state.trial and (release := state.get(state.trial.version)):
            yield name, release, f"the {model} on trial"


def _use_of_columns(catalog: Catalog, model: Model, place: AdLocator) -> str:
    unseen = count_unseen(catalog, model, place)
    used = [column for column in catalog.columns() if model.vocabulary.names.find(column) != ABSENT]
    others = [column for column in catalog.columns() if column not in used]
    note = f"uses these columns: {listed(used, 50) or 'none'}. It does not use: {listed(others, 50) or 'none'}."
    fields = np.argsort(-unseen, kind="stable")[: np.count_nonzero(unseen)]
    counts = ", ".join(f"{unseen[field]:,} in {model.vocabulary.field_name(field)!r}" for field in fields)
    return f"{note} Values that it has not seen: {counts}." if counts else note
