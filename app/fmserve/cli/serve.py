"""`serve`."""

from pathlib import Path
from typing import Annotated

import typer

from fmserve.kernels.compile_queue import stop_deferring


def serve(
    store: Annotated[
        str | None,
        typer.Option(
            metavar="STORE|MODEL", show_default="model_store", help="A folder, a Redis or S3 URL, or one model file."
        ),
    ] = None,
    host: Annotated[str | None, typer.Option(show_default="127.0.0.1", help="The address to listen on.")] = None,
    port: Annotated[int | None, typer.Option(show_default="8000", help="The port to listen on.")] = None,
    workers: Annotated[int | None, typer.Option(show_default="1", help="Worker processes. Use one a core.")] = None,
    pin: Annotated[str | None, typer.Option(metavar="VERSION", help="Serve this version, not the live one.")] = None,
    cache_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", show_default="~/.cache/fmserve", help="Where the served files are cached."),
    ] = None,
    log_dir: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="Log the requests that have an `id` in this folder, or in s3://BUCKET/PREFIX."
        ),
    ] = None,
    log_share: Annotated[
        float | None, typer.Option(metavar="S", show_default="1", help="The share of ids to log.")
    ] = None,
) -> None:
    """Serve the store's live model, and follow it as it changes. Each option is also an FMSERVE_* variable."""
    from fmserve.serving.settings import Settings

    settings = Settings.from_flags(
        store=store,
        host=host,
        port=port,
        workers=workers,
        pin=pin,
        cache_dir=cache_dir,
        log_dir=log_dir,
        log_share=log_share,
    )

    from fmserve.server.supervisor import main as supervisor

    stop_deferring()
    supervisor.serve(settings)
