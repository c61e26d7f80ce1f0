"""`activate`, `rollback`, `trial` and `retire`: the commands that choose among stored versions."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer

from fmserve.cli.arguments import NameOption
from fmserve.cli.terminal import say
from fmserve.cli.wait import DEFAULT_WAIT_SECONDS, WaitOption, WaitSecondsOption, wait_until_served
from fmserve.errors import InputError, StoreError
from fmserve.registry import activation
from fmserve.store import DEFAULT_NAME, DEFAULT_STORE, Store, open_store

StoreOption = Annotated[
    str, typer.Option("--store", envvar="FMSERVE_STORE", metavar="STORE", help="A folder, or a URL of Redis or S3.")
]
CatalogFlag = Annotated[bool, typer.Option("--catalog", help="Act on the store's ad catalogs, not on its models.")]
_VERSION = typer.Argument(metavar="VERSION", help="A stored version, or its first few characters.")


def activate(
    version: Annotated[str, _VERSION],
    store: StoreOption = DEFAULT_STORE,
    catalog: CatalogFlag = False,
    name: NameOption = DEFAULT_NAME,
    wait: WaitOption = None,
    wait_seconds: WaitSecondsOption = DEFAULT_WAIT_SECONDS,
) -> None:
    """Make a stored version live, and end a rollback's hold and any trial. Prints the version."""
    with open_series(store, catalog, name) as opened:
        with saying_side_effects(opened):
            live = activation.activate(opened, version, say)
            print(live.version, flush=True)
            say(f"{live.version} is live in {opened.title}.")
        activation.warn_of_unsuited(opened, say)
        if wait:
            wait_until_served(wait, opened, live.version, wait_seconds)


def rollback(
    store: StoreOption = DEFAULT_STORE,
    catalog: CatalogFlag = False,
    name: NameOption = DEFAULT_NAME,
    wait: WaitOption = None,
    wait_seconds: WaitSecondsOption = DEFAULT_WAIT_SECONDS,
) -> None:
    """End any trial, go back one version, and hold the store there until `activate`. Prints the version."""
    with open_series(store, catalog, name) as opened:
        with saying_side_effects(opened):
            live = activation.roll_back(opened, say)
            print(live.version, flush=True)
            say(f"{live.version} is live again in {opened.title}.")
        say(hold_notice(opened))
        activation.warn_of_unsuited(opened, say)
        if wait:
            wait_until_served(wait, opened, live.version, wait_seconds)


def trial(
    version: Annotated[str | None, _VERSION] = None,
    share: Annotated[
        float | None, typer.Option(metavar="S", help="Its share of the traffic, such as 0.1 for a tenth.")
    ] = None,
    stop: Annotated[bool, typer.Option("--stop", help="End the trial, and keep the live version.")] = False,
    store: StoreOption = DEFAULT_STORE,
    name: NameOption = DEFAULT_NAME,
    wait: WaitOption = None,
    wait_seconds: WaitSecondsOption = DEFAULT_WAIT_SECONDS,
) -> None:
    """Send a share of the traffic to a stored version, or change that share. `activate` promotes the version."""
    with open_store(store, "models", name) as opened:
        if stop and version is None and share is None:
            state = opened.stop_trial()
            say(f"The trial of {state.trial.version} has ended." if state.trial else "No trial was running.")
        elif not stop and version is not None and share is not None:
            state = activation.start_trial(opened, version, share, say)
            assert state.trial and state.live
            print(state.trial.version, flush=True)
            say(
                f"{state.trial.version} gets {share * 100:g}% of the traffic of {state.live.version} in {opened.title}."
            )
            say(f"To promote it, run: {opened.command(f'activate {state.trial.version}')}")
            say(f"To end the trial, run: {opened.command('trial --stop')}")
        else:
            raise InputError("give either a VERSION and --share, or --stop alone")
        if wait and state.live:
            wait_until_served(wait, opened, state.live.version, wait_seconds)


def retire(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A model's name.")],
    store: StoreOption = DEFAULT_STORE,
    delete: Annotated[bool, typer.Option("--delete", help="Also delete its versions, which frees the name.")] = False,
) -> None:
    """Stop serving a model. Only activating a version of it brings it back."""
    with open_store(store, "models", name) as opened:
        history = opened.retire(delete=delete).history
    say(f"{name} is {'deleted' if delete else 'retired'} from {opened.name}.")
    if history:
        say(f"To bring it back, run: {opened.command(f'activate {history[0]}')}")


def open_series(location: str, catalog: bool, name: str) -> Store:
    return open_store(location, "catalogs" if catalog else "models", name)


def hold_notice(store: Store) -> str:
    what = "catalog" if store.series.section == "catalogs" else f"version of {store.series.name}"
    return (
        f"The store is held: no {what} that is published goes live until you run: {store.command('activate VERSION')}"
    )


@contextmanager
def saying_side_effects(store: Store) -> Iterator[None]:
    """Tell what a change of the live version took with it."""
    before = store.snapshot_for_change()
    yield
    with suppress(StoreError):
        after = store.snapshot()
        if (ended := before.state(store.series).trial) and not after.state(store.series).trial:
            say(f"The trial of {ended.version} has ended.")
        was, now = (snapshot.state(store.series) for snapshot in (before, after))
        if store.series.section == "models" and (
            left := [old for old in now.rolled_back if old not in was.rolled_back]
        ):
            say(f"Rolled back: {', '.join(left)}. A model that comes from such a version needs `activate` to go live.")
        if before.catalogs.live and before.catalogs.live.demo and after.catalogs.withdrawn:
            say("The demo's catalog was withdrawn with the demo model.")
