"""`catalog`."""

from pathlib import Path
from typing import Annotated

import typer

from fmserve.cli.store import StoreOption
from fmserve.cli.terminal import progress_bar, require_train_extra, say
from fmserve.errors import StoreError
from fmserve.store import DEFAULT_STORE


def catalog(
    ads: Annotated[Path, typer.Argument(metavar="ADS", help="One ad a row: CSV, TSV, JSON Lines or Parquet.")],
    id_column: Annotated[str, typer.Option("--id", metavar="COL", help="The column of the ads' ids.")],
    bid: Annotated[str | None, typer.Option(metavar="COL", help="The column of their bids, to rank by value.")] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Publish the ads that /predict scores by id and /rank chooses from. Prints the catalog's version."""
    require_train_extra("Reading a catalog")
    from fmserve.registry.catalog_file import read_catalog
    from fmserve.registry.catalog_publishing import store_catalog

    with progress_bar("Reading") as progress:
        new, place = read_catalog(ads, id_column, bid, progress)
    with progress_bar("Publishing") as progress:
        outcome, notes = store_catalog(new, store, place, progress)
        progress(1, 1)
    print(outcome.version)
    say(f"Read {len(new):,} ad(s). {notes}")
    if outcome.refusal:
        raise StoreError(outcome.refusal)
    say(outcome.summary)
