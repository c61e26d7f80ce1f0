"""`publish`, `versions`, `activate` and `rollback`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from fmserve.cli.arguments import ColumnsOption, LabelOption, ModelArgument, split_columns
from fmserve.cli.terminal import progress_bar, require_train_extra, say
from fmserve.errors import ModelError, StoreError, StoreUnreachableError
from fmserve.store import DEFAULT_STORE, Release, State, Store, open_store

if TYPE_CHECKING:
    from fmserve.models.model import Model

StoreOption = Annotated[
    str, typer.Option("--store", envvar="FMSERVE_STORE", metavar="STORE", help="A folder, or a Redis URL.")
]
CatalogFlag = Annotated[bool, typer.Option("--catalog", help="Act on the store's ad catalogs, not on its models.")]


def publish(
    model: ModelArgument,
    store: StoreOption = DEFAULT_STORE,
    activate: Annotated[bool, typer.Option(help="Make it live, or only store it for `serve --pin` to try.")] = True,
    keep: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            envvar="FMSERVE_KEEP",
            show_default="24 in a folder, 4 in Redis",
            help="Versions to keep. The live one and the one before always stay.",
        ),
    ] = None,
    gate: Annotated[
        Path | None,
        typer.Option(
            metavar="LOG", help="A click log. A model that does worse on it than the live one stays inactive."
        ),
    ] = None,
    label: LabelOption = None,
    columns: ColumnsOption = None,
) -> None:
    """Check a model, store it and make it live. Prints its version. --label and --columns describe the gate's log."""
    from fmserve.models.model import Model
    from fmserve.registry.publishing import store_model

    if gate:
        require_train_extra("--gate")
    with open_store(store) as models:
        new = Model.load(model)
        objection = _ask_gate(new, models, gate, label, split_columns(columns)) if gate else None
        with progress_bar("Publishing") as progress:
            outcome = store_model(
                new, models, activate=activate, gate_objection=objection, keep=keep, progress=progress
            )
            progress(1, 1)
        print(outcome.version)
        if outcome.refusal:
            raise StoreError(outcome.refusal)
        say(outcome.summary)


def versions(store: StoreOption = DEFAULT_STORE, catalog: CatalogFlag = False) -> None:
    """List a store's versions, newest first."""
    with _open(store, catalog) as section:
        state = section.state()
        if not state.releases:
            say(f"{section.name} holds no {section.series.section}.")
            return
        rows = [("VERSION", "PUBLISHED", "SIZE", "NEGATIVE RATE", "STATUS")]
        for release in state.releases:
            published = f"{datetime.fromtimestamp(release.published_at, UTC):%Y-%m-%dT%H:%M:%SZ}"
            rate = "-" if release.negative_rate is None else f"{release.negative_rate:g}"
            rows.append((release.version, published, decimal(release.size), rate, _status(section, state, release)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if state.held:
        say(_hold_notice(catalog))


def activate(
    version: Annotated[str, typer.Argument(metavar="VERSION", help="A stored version, or its first few characters.")],
    store: StoreOption = DEFAULT_STORE,
    catalog: CatalogFlag = False,
) -> None:
    """Make a stored version live, and end a rollback's hold. Prints the version."""
    with _open(store, catalog) as section:
        live = section.activate(version)
    print(live.version)
    say(f"{live.version} is live in {section.name}.")


def rollback(store: StoreOption = DEFAULT_STORE, catalog: CatalogFlag = False) -> None:
    """Go back one version, and hold the store there until `activate`. Prints the version."""
    with _open(store, catalog) as section:
        live = section.rollback()
    print(live.version)
    say(f"{live.version} is live again in {section.name}.")
    say(_hold_notice(catalog))


def _open(location: str, catalog: bool) -> Store:
    return open_store(location, "catalogs" if catalog else "models")


def _hold_notice(catalog: bool) -> str:
    command = "fmserve activate VERSION --catalog" if catalog else "fmserve activate VERSION"
    return f"The store is held: nothing that is published goes live until you run `{command}`."


def _status(section: Store, state: State, release: Release) -> str:
    words = []
    if release == state.live:
        words.append("live, held" if state.held else "live")
    elif release.version in state.history[1:2]:
        words.append("previous")
    try:
        section.fingerprint(release)
    except StoreUnreachableError:
        raise
    except StoreError:
        words.append("damaged")
    return ", ".join(words)


def _ask_gate(new: "Model", models: Store, log: Path, label: str | None, columns: list[str] | None) -> str | None:
    """Why `new` should not replace the live model, if it should not."""
    from fmserve.registry.gate import objection
    from fmserve.registry.publishing import load_live

    log.stat()  # A misspelt log is an error even when there is nothing to compare.
    try:
        live = load_live(models)
    except StoreUnreachableError:
        raise
    except (StoreError, ModelError) as error:
        return f"the gate cannot read the live model ({error})"
    if live is None:
        say("No model is live, so the gate has nothing to compare this one with.")
        return None
    if live.version == new.version:
        return None
    reason = objection(new, live, log, label, columns)
    if reason is None:
        say(f"It passed the gate against {live.version}.")
    return reason and reason.rstrip(".")
