"""The commands that act on a store, run in this process, and small models to give them."""

import io
import re
import shlex
from contextlib import redirect_stdout

import typer

from fmserve.catalog.catalog import Catalog
from fmserve.cli.main import app
from fmserve.models.model import Model
from fmserve.registry.catalog_publishing import publish_catalog
from fmserve.store import open_store


def run(*words):
    typer.main.get_command(app).main([*map(str, words)], standalone_mode=False)


def printed_by(*words):
    with redirect_stdout(io.StringIO()) as printed:
        run(*words)
    return printed.getvalue()


def run_suggested(message):
    run(*shlex.split(re.findall("run: fmserve (.*)", message)[-1]))


def build_model(weight, names=("ad=good", "ad=bad"), **options):
    """A model by which the ad `good` is clicked more than `bad` if `weight` is positive."""
    return Model.build(0, [weight, -weight], [[0], [0]], names, **options)


def save_model(folder, weight, **options):
    model = build_model(weight, **options)
    model.save(folder / f"{model.version}.fm")
    return folder / f"{model.version}.fm"


def publish_ads(store, ads, **options):
    return publish_catalog(Catalog.of_records(ads, "ad", **options), store)


def live_version(store, name="default"):
    with open_store(str(store), "models", name) as opened:
        return (live := opened.state().live) and live.version
