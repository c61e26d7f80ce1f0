"""Checked catalogs into a store."""

import os
from collections import Counter
from pathlib import Path

from fmserve.errors import ModelError, StoreError, StoreUnreachableError
from fmserve.files import Progress
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.ranking.catalog import AdLocator, Catalog
from fmserve.ranking.suiting import encode_for_model
from fmserve.registry.publishing import NotActivatedError, load_live, scratch_file
from fmserve.store import DEFAULT_STORE, PublishResult, open_store


def publish_catalog(catalog: Catalog, store: str | Path = DEFAULT_STORE) -> str:
    """Make a catalog the store's live one, and return its version. Raises NotActivatedError if a rollback holds it."""
    outcome, _ = store_catalog(catalog, os.fspath(store))
    if outcome.refusal:
        raise NotActivatedError(outcome.refusal, outcome.version)
    return outcome.version


def store_catalog(
    catalog: Catalog, location: str, place: AdLocator | None = None, progress: Progress | None = None
) -> tuple[PublishResult, str]:
    """Refuses a catalog that servers of the live model would refuse. Also says which columns that model uses."""
    with open_store(location, "models") as models:
        try:
            model = load_live(models)
        except StoreUnreachableError:
            raise
        except (StoreError, ModelError):
            model = None
    note = _fit(catalog, model, place) if model else "No live model could be read to check them against."
    with open_store(location, "catalogs") as catalogs, scratch_file() as file:
        catalog.container.write(file)
        return catalogs.publish(file, catalog.version, demo=catalog.demo, progress=progress), note


def _fit(catalog: Catalog, model: Model, place: AdLocator | None) -> str:
    used = [column for column in catalog.columns() if model.vocabulary.names.find(column) != ABSENT]
    others = [column for column in catalog.columns() if column not in used]
    unseen: Counter[int] = Counter()
    for run, encoder in encode_for_model(catalog, model, place):
        entries = encoder.workspace.entries[: encoder.workspace.part_starts[run.stop - run.start + 1]]
        unseen.update(entries["field"][entries["unseen"]].tolist())
    note = f"The live model uses these columns: {_listed(used)}. It does not use: {_listed(others)}."
    counts = ", ".join(f"{count:,} in {model.vocabulary.field_name(field)!r}" for field, count in unseen.most_common())
    return f"{note} Values that it has not seen: {counts}." if counts else note


def _listed(columns: list[str]) -> str:
    return ", ".join(map(repr, columns)) or "none"
