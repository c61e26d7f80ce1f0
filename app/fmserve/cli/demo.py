"""`fmserve demo`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fmserve.cli.arguments import check_output
from fmserve.cli.store import StoreOption
from fmserve.cli.terminal import progress_bar, say
from fmserve.cli.train import say_quality
from fmserve.errors import StoreError
from fmserve.store import DEFAULT_STORE, open_store


def demo(
    store: StoreOption = DEFAULT_STORE,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the clicks as CSV, to try `train` on.")
    ] = None,
) -> None:
    """Train a model on made-up clicks and publish it with its ads. Refuses a store that holds anything else."""
    if log:
        check_output(log, "--log")
    _refuse_real_store(store)

    from fmserve.catalog.catalog import Catalog
    from fmserve.files import save_atomically
    from fmserve.registry.catalog_publishing import publish_catalog
    from fmserve.registry.publishing import publish
    from fmserve.training.demo import demo_ads, draw_clicks, train_demo, write_log

    clicks = draw_clicks()
    say(f"Made up {len(clicks.clicked):,} impressions, in which students in Shanghai click the Disney ad.")
    if log:
        save_atomically(log, partial(write_log, clicks))
        say(f"Wrote them to {log}. Try: fmserve train {log} --numeric age -o demo.fm")
    with progress_bar("Training") as progress:
        trained = train_demo(clicks, progress=progress)
    say_quality(trained)
    _refuse_real_store(store)  # Someone may have published meanwhile.
    version, ads = publish(trained.model, store), demo_ads()
    publish_catalog(Catalog.of_records(ads, "ad", "bid", demo=True), store)
    say(f"The demo model is live as version {version}, with a catalog of {len(ads)} ads.")


def _refuse_real_store(store: str) -> None:
    from fmserve.catalog.catalog import Catalog
    from fmserve.models.model import Model
    from fmserve.registry.publishing import fetched

    with open_store(store) as opened:
        for series, release in opened.snapshot_for_change().files():
            if series.section == "paused":
                continue
            kind = Catalog if series.section == "catalogs" else Model
            with fetched(opened.of(*series), release) as file:
                if not kind.map(file).demo:
                    raise StoreError(
                        f"{opened.name} holds the {kind.__name__.lower()} {release.version}, which is not a demo. "
                        "Give the demo another --store"
                    )
