"""Whether a model can take the place of the live one, by what the files themselves say."""

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.compatibility import why_unsuited
from fmserve.errors import listed, quote
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model


def why_incompatible(new: Model, live: Model | None, catalog: Catalog | None) -> str | None:
    """The demo's model and catalog are there to be replaced, so they skip these checks."""
    if live and not live.demo and (difference := _other_label(new, live) or _other_fields(new, live)):
        return f"{difference}. To serve both, publish it with another --name"
    if catalog and not catalog.demo and (reason := why_unsuited(catalog, new)):
        return f"the live catalog {catalog.version} does not suit it ({reason}), so it would be served without ads"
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
