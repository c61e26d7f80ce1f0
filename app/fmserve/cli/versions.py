"""`fmserve versions`."""

from typing import Annotated

import typer
from rich.filesize import decimal

from fmserve.cli.store import CatalogFlag, StoreOption, hold_notice, open_series
from fmserve.cli.terminal import print_table, say
from fmserve.errors import StoreError, StoreUnreachableError
from fmserve.store import DEFAULT_NAME, DEFAULT_STORE, Release, State, Store
from fmserve.store.learning import format_time

_STRETCHES_SHOWN = 5


def versions(
    store: StoreOption = DEFAULT_STORE,
    catalog: CatalogFlag = False,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Only those of this model.")] = None,
) -> None:
    """List a store's versions, newest first."""
    with open_series(store, catalog, name or DEFAULT_NAME) as opened:
        snapshot = opened.snapshot()
        names = [*snapshot.models, *snapshot.retired]
        if name and name not in names and not catalog:
            raise StoreError(f"{opened.name} has no model called {name}. It has: {', '.join(names) or 'none'}")
        shown = [opened] if catalog or name else [opened.of("models", other) for other in names]
        rows = [("NAME", "VERSION", "PUBLISHED", "SIZE", "NEGATIVE RATE", "STATUS")]
        for one in shown:
            state = snapshot.state(one.series)
            rows += [_row(one, state, release) for release in state.releases]
        paused = _count_paused(opened) if catalog else 0
    if len(rows) == 1:
        say(f"{opened.name} holds no {opened.series.section}.")
        return
    first_column = 1 if name or all(one.series.name == DEFAULT_NAME for one in shown) else 0
    print_table([row[first_column:] for row in rows])
    if paused:
        say(f"{paused:,} ad(s) are paused, whichever catalog is live. `fmserve catalog --paused` lists them.")
    for one in shown:
        if sentences := _describe_learning(snapshot.state(one.series)):
            say(f"{one.series.name}: {sentences}")
        if snapshot.state(one.series).held:
            say(hold_notice(one))


def _count_paused(store: Store) -> int:
    from fmserve.registry.catalog_pauses import paused_ids

    return len(paused_ids(store, say))


def _describe_learning(state: State) -> str:
    sentences = []
    if state.live and state.live.learnt_until is not None:
        sentences.append(f"It has learnt up to {format_time(state.live.learnt_until)}.")
    if state.last_run and state.last_run.pending_since is not None:
        sentences.append(f"Impressions since {format_time(state.last_run.pending_since)} wait for a person.")
    if state.excluded:
        earlier = f", and {more} earlier" if (more := len(state.excluded) - _STRETCHES_SHOWN) > 0 else ""
        sentences.append(f"Excluded: {', '.join(map(str, state.excluded[-_STRETCHES_SHOWN:]))}{earlier}.")
    return " ".join(sentences)


def _row(store: Store, state: State, release: Release) -> tuple[str, str, str, str, str, str]:
    published = format_time(release.published_at)
    rate = "-" if release.negative_rate is None else f"{release.negative_rate:g}"
    return store.series.name, release.version, published, decimal(release.size), rate, _status(store, state, release)


def _status(store: Store, state: State, release: Release) -> str:
    words = []
    if release == state.live:
        words.append("live, held" if state.held else "live")
    elif state.withdrawn and store.series.section == "models":
        words.append("retired")
    elif release.version in state.history[:1]:
        words.append("withdrawn")
    elif release.version in state.history[1:2] and not state.withdrawn:
        words.append("previous")
    if state.trial and state.trial.version == release.version:
        words.append(f"trial {state.trial.share * 100:g}%")
    elif state.challenger == release.version:
        words.append("challenger")
    if release.version in state.rolled_back and store.series.section == "models":
        words.append("rolled back")
    if release.gate_objection:
        words.append("failed the gate")
    try:
        store.fingerprint(release)
    except StoreUnreachableError:
        raise
    except StoreError:
        words.append("damaged")
    return ", ".join(words)
