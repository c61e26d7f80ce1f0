"""`fmserve demo`."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fmserve.cli.store import StoreOption
from fmserve.cli.terminal import progress_bar, say
from fmserve.cli.training import check_output, say_quality
from fmserve.errors import StoreError
from fmserve.store import DEFAULT_STORE, open_store


def demo(
    store: StoreOption = DEFAULT_STORE,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the clicks as CSV, to try `train` on.")
    ] = None,
) -> None:
    """Train a model on made-up clicks and publish it. Refuses a store that holds any other model."""
    if log:
        check_output(log, "--log")
    _refuse_other_models(store)

    from fmserve.model.container import save_atomically
    from fmserve.publishing import publish
    from fmserve.training.demo import draw_clicks, train_demo, write_log

    clicks = draw_clicks()
    say(f"Made up {len(clicks.clicked):,} impressions, in which students in Shanghai click the Disney ad.")
    if log:
        save_atomically(log, partial(write_log, clicks))
        say(f"Wrote them to {log}. Try: fmserve train {log} --numeric age -o demo.fm")
    with progress_bar("Training") as progress:
        trained = train_demo(clicks, progress=progress)
    say_quality(trained)
    _refuse_other_models(store)  # One may have come meanwhile.
    version = publish(trained.model, store)
    say(f"The demo model is live, as version {version}.")


def _refuse_other_models(store: str) -> None:
    from fmserve.model.model import Model

    with open_store(store) as models:
        for release in models.state().releases:
            with tempfile.TemporaryFile() as file:
                models.fetch(release, file)
                file.flush()
                if not Model.map(file).demo:
                    raise StoreError(
                        f"{models.name} holds {release.version}, which is not a demo. Give the demo another --store"
                    )
