"""Whether a model can take the place of the live one, by what the files themselves say."""

from collections.abc import Collection

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.compatibility import why_unsuited
from fmserve.errors import listed, quote
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.training.checks.shifts import differ_by_more, how_to_accept
from fmserve.training.history import History


def why_incompatible(new: Model, live: Model | None, catalog: Catalog | None) -> str | None:
    """The demo's model and catalog are there to be replaced, so they skip these checks."""
    if live and not live.demo and (difference := _other_label(new, live) or _other_fields(new, live)):
        return f"{difference}. To serve both, publish it with another --name"
    if catalog and not catalog.demo and (reason := why_unsuited(catalog, new)):
        return f"the live catalog {catalog.version} does not suit it ({reason}), so it would be served without ads"
    return None


def why_descends_from_rollback(new: Model, live: Model | None, rolled_back: Collection[str]) -> str | None:
    """A rollback no longer counts once a person has made a model live that comes from the same version."""
    overruled = History.of(live).ancestors if live else []
    for version in History.of(new).ancestors:
        if version in rolled_back and version not in overruled:
            return f"it comes from {version}, which was rolled back"
    return None


def why_outdated(new: Model, live: Model | None, rolled_back: Collection[str]) -> str | None:
    if new.version in rolled_back:
        return "it was rolled back"
    if live and new.version in History.of(live).ancestors:
        return f"the live {live.version} comes from it, and has learnt more since"
    return None


def why_shifted(new: Model, live: Model | None, limit: float | None) -> str | None:
    """By the click rates of the logs that they learnt last. An imported model has recorded none."""
    if live is None or live.demo or new.demo or limit is None:
        return None
    ours, theirs = History.of(new).click_rate, History.of(live).click_rate
    if ours and theirs and differ_by_more(ours, theirs, limit):
        return f"it learnt a click rate of {ours:.2%} and the live {live.version} {theirs:.2%}, {how_to_accept(limit)}"
    return None


def _other_label(new: Model, live: Model) -> str | None:
    """An imported model may not know its label."""
    new_label, live_label = new.about.get("label"), live.about.get("label")
    if isinstance(new_label, str) and isinstance(live_label, str) and new_label.casefold() != live_label.casefold():
        return f"it predicts {quote(new_label)} and the live {live.version} predicts {quote(live_label)}"
    return None


def _other_fields(new: Model, live: Model) -> str | None:
    names = [live.vocabulary.field_name(field) for field in range(len(live.vocabulary.fields))]
    if names and all(new.vocabulary.names.find(name) == ABSENT for name in names):
        return f"it has none of the fields of the live {live.version}, which are {listed(names, 5)}"
    return None
