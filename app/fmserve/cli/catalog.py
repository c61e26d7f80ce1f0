"""`catalog`."""

import csv
from typing import Annotated

import typer

from fmserve.cli.store import StoreOption
from fmserve.cli.terminal import progress_bar, say
from fmserve.cli.wait import DEFAULT_WAIT_SECONDS, WaitOption, WaitSecondsOption, wait_until_served
from fmserve.errors import InputError, StoreError
from fmserve.extras import require_train_extra
from fmserve.registry.activation import warn_of_unsuited
from fmserve.store import DEFAULT_STORE, Store, open_store


def catalog(
    ads: Annotated[
        str | None, typer.Argument(metavar="ADS", help="One ad a row: CSV, TSV, JSON Lines or Parquet.")
    ] = None,
    id_column: Annotated[str | None, typer.Option("--id", metavar="COL", help="The column of the ads' ids.")] = None,
    bid: Annotated[str | None, typer.Option(metavar="COL", help="The column of their bids, to rank by value.")] = None,
    lists: Annotated[
        list[str] | None, typer.Option("--list", metavar="COL[:SEP]", help="A column of cells such as US|CA.")
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Add or change these ads, and keep all others.")] = False,
    remove: Annotated[list[str] | None, typer.Option(metavar="ID,…", help="Take these ads out.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Withdraw the catalog.")] = False,
    store: StoreOption = DEFAULT_STORE,
    wait: WaitOption = None,
    wait_seconds: WaitSecondsOption = DEFAULT_WAIT_SECONDS,
) -> None:
    """Publish or edit the ads that /predict scores by id and /rank chooses from. Prints the catalog's version."""
    if (ads is not None) + bool(remove) + clear != 1:
        raise typer.BadParameter("give one of ADS, --remove and --clear")
    if ads is None and (id_column or bid or lists or update):
        raise typer.BadParameter("--id, --bid, --list and --update go only with ADS")
    if ads is not None and id_column is None:
        raise typer.BadParameter("name the column of the ads' ids", param_hint="--id")
    if clear and wait:
        raise typer.BadParameter("--wait waits for a version, and --clear leaves none")
    with open_store(store, "catalogs") as catalogs:
        if ads is not None and id_column is not None:
            version = _publish(catalogs, ads, id_column, bid, lists or [], update)
        elif remove:
            version = _remove(catalogs, remove)
        else:
            _clear(catalogs)
            return
        if wait:
            wait_until_served(wait, catalogs, version, wait_seconds)


def _publish(catalogs: Store, ads: str, id_column: str, bid: str | None, lists: list[str], update: bool) -> str:
    require_train_extra("Reading a catalog")
    from fmserve.registry.catalog_edits import store_changes
    from fmserve.registry.catalog_file import read_catalog
    from fmserve.registry.catalog_publishing import store_catalog
    from fmserve.tables import open_table

    with progress_bar("Reading") as progress:
        table = open_table(ads)
        separators = dict(map(table.list_option, lists))
        new, place = read_catalog(table, id_column, bid, separators, as_changes=update, progress=progress)
    if update:
        edit = store_changes(new, catalogs, place)
        print(edit.version, flush=True)
        say("\n".join(edit.notes))
        warn_of_unsuited(catalogs, say)
        return edit.version
    with progress_bar("Publishing") as progress:
        outcome, notes = store_catalog(new, catalogs, say, place, progress)
        progress(1, 1)
    print(outcome.version, flush=True)
    say("\n".join([f"Read {len(new):,} ad(s).", *notes]))
    if outcome.refusal:
        raise StoreError(outcome.refusal)
    say(outcome.summary)
    return outcome.version


def _remove(catalogs: Store, options: list[str]) -> str:
    from fmserve.registry.catalog_edits import store_removal

    rows = csv.reader((line for option in options for line in option.splitlines()), skipinitialspace=True)
    edit = store_removal([ad for row in rows for ad in row if ad], catalogs)
    print(edit.version, flush=True)
    say("\n".join(edit.notes))
    warn_of_unsuited(catalogs, say)
    if edit.fault:
        raise InputError(edit.fault)
    return edit.version


def _clear(catalogs: Store) -> None:
    if withdrawn := catalogs.withdraw():
        undo = catalogs.command(f"activate {withdrawn.version}")
        say(f"{catalogs.name} has no live catalog now. To bring it back, run: {undo}")
    else:
        say(f"{catalogs.name} had no live catalog.")
