"""The `fmserve` command."""

import gc
import sys
from typing import Annotated

import typer

from fmserve.cli import (
    catalog,
    demo,
    demo_traffic,
    evaluate,
    import_model,
    join,
    model,
    publish,
    retrain,
    score,
    serve,
    store,
    train,
    versions,
)
from fmserve.cli.terminal import say
from fmserve.errors import FmserveError
from fmserve.kernels.compile_queue import defer_compiling
from fmserve.version import __version__

app = typer.Typer(
    help="Serve click probabilities from a factorization machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command()(demo.demo)
app.command("demo-traffic")(demo_traffic.demo_traffic)
app.command()(retrain.retrain)
app.command()(join.join)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(score.score)
app.command("import")(import_model.import_)
app.command()(model.inspect)
app.command()(model.export)
app.command()(publish.publish)
app.command()(versions.versions)
app.command()(store.activate)
app.command()(store.rollback)
app.command()(store.trial)
app.command()(store.retire)
app.command()(catalog.catalog)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print fmserve's version.")] = False) -> None:
    if version:
        print(f"fmserve {__version__}")
        raise typer.Exit


def main() -> None:
    gc.set_threshold(50_000)  # Importing Numba makes many objects, none of them garbage.
    defer_compiling()
    try:
        app(prog_name="fmserve")
    except FmserveError as error:
        say(f"error: {error}")
        sys.exit(1)
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(1)
    finally:
        gc.freeze()  # Spares the collections that Python would make as it exits.
