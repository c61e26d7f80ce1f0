"""`catalog`."""

import csv
import sys
from typing import Annotated

import typer

from fmserve.cli.store import StoreOption
from fmserve.cli.terminal import progress_bar, say
from fmserve.cli.wait import DEFAULT_WAIT_SECONDS, WaitOption, WaitSecondsOption, wait_until_served
from fmserve.errors import InputError, StoreError
from fmserve.extras import require_train_extra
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
    remove: Annotated[list[str] | None, typer.Option(metavar="ID,…", help="Pause these ads, in every catalog.")] = None,
    resume: Annotated[list[str] | None, typer.Option(metavar="ID,…", help="End the pause of these ads.")] = None,
    paused: Annotated[bool, typer.Option("--paused", help="List the ids of the paused ads.")] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Withdraw the catalog.")] = False,
    store: StoreOption = DEFAULT_STORE,
    wait: WaitOption = None,
    wait_seconds: WaitSecondsOption = DEFAULT_WAIT_SECONDS,
) -> None:
    """Publish, edit or pause the ads that /predict scores by id and /rank chooses from. Prints the version."""
    if (ads is not None) + bool(remove) + bool(resume) + paused + clear != 1:
        raise typer.BadParameter("give one of ADS, --remove, --resume, --paused and --clear")
    if ads is None and (id_column or bid or lists or update):
        raise typer.BadParameter("--id, --bid, --list and --update go only with ADS")
    if ads is not None and id_column is None:
        raise typer.BadParameter("name the column of the ads' ids", param_hint="--id")
    if (clear or paused) and wait:
        raise typer.BadParameter("--wait waits for a new version, and neither --clear nor --paused makes one")
    with open_store(store, "catalogs") as catalogs:
        if ads is not None and id_column is not None:
            version = _publish(catalogs, ads, id_column, bid, lists or [], update)
            if wait:
                wait_until_served(wait, catalogs, version, wait_seconds)
        elif ids := remove or resume:
            version = _change_pauses(catalogs, ids, pause=bool(remove))
            if wait:
                wait_until_served(wait, catalogs.of("paused"), version, wait_seconds)
        elif paused:
            _list_paused(catalogs)
        else:
            _clear(catalogs)


def _publish(catalogs: Store, source: str, id_column: str, bid: str | None, lists: list[str], update: bool) -> str:
    require_train_extra("Reading a catalog")
    from fmserve.registry.catalog_file import read_ads
    from fmserve.registry.catalog_publishing import store_catalog, store_changes
    from fmserve.tables import open_table

    with progress_bar("Reading") as progress:
        table = open_table(source)
        ads = read_ads(table, id_column, bid, dict(map(table.list_option, lists)), as_changes=update, progress=progress)
    with progress_bar("Publishing") as progress:
        outcome, notes = store_changes(ads, catalogs, say) if update else store_catalog(ads, catalogs, say, progress)
        progress(1, 1)
    print(outcome.version, flush=True)
    say("\n".join(notes))
    if outcome.refusal:
        raise StoreError(outcome.refusal)
    say(outcome.summary)
    return outcome.version


def _change_pauses(catalogs: Store, options: list[str], *, pause: bool) -> str:
    """Returns the version of the list of paused ads."""
    from fmserve.registry.catalog_pauses import change_pauses

    rows = csv.reader((line for option in options for line in option.splitlines()), skipinitialspace=True)
    result = change_pauses(catalogs, [ad for row in rows for ad in row if ad.strip()], pause=pause)
    print(result.catalog, flush=True)
    say("\n".join(result.notes))
    if result.faults:
        raise InputError("; ".join(result.faults))
    return result.paused


def _list_paused(catalogs: Store) -> None:
    """One a line, quoted where --resume needs that."""
    from fmserve.registry.catalog_pauses import paused_ids

    if not catalogs.snapshot().catalogs.releases:
        raise StoreError(f"{catalogs.name} has no catalog")
    csv.writer(sys.stdout, lineterminator="\n").writerows([ad] for ad in sorted(paused_ids(catalogs, say)))


def _clear(catalogs: Store) -> None:
    if withdrawn := catalogs.withdraw():
        undo = catalogs.command(f"activate {withdrawn.version}")
        say(f"{catalogs.name} has no live catalog now. To bring it back, run: {undo}")
    else:
        say(f"{catalogs.name} had no live catalog.")
