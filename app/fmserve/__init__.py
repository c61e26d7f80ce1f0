"""Click probabilities from factorization machines. docs/python.md describes this API.

model = fmserve.Model.build(w0, w, V, names)
model.predict({"city": "Shanghai"}, [{"ad": "disney"}, {"ad": "loans"}])
model.save("model.fm")
fmserve.publish(model, "model_store")
"""

import importlib
from typing import TYPE_CHECKING

from fmserve.errors import FmserveError, NeedsPersonError

if TYPE_CHECKING:
    from fmserve.api.catalog import Catalog
    from fmserve.api.joining import join
    from fmserve.api.model import Model
    from fmserve.api.retraining import retrain
    from fmserve.api.stores import activate, clear_catalog, paused_ads, remove_ads, resume_ads, rollback, update_catalog
    from fmserve.api.training import evaluate, train
    from fmserve.registry.catalog_publishing import publish_catalog
    from fmserve.registry.publishing import NotActivatedError, publish

__all__ = [
    "Catalog",
    "FmserveError",
    "Model",
    "NeedsPersonError",
    "NotActivatedError",
    "activate",
    "clear_catalog",
    "evaluate",
    "join",
    "paused_ads",
    "publish",
    "publish_catalog",
    "remove_ads",
    "resume_ads",
    "retrain",
    "rollback",
    "train",
    "update_catalog",
]

_NAMES_BY_MODULE = {
    "fmserve.api.catalog": ("Catalog",),
    "fmserve.api.joining": ("join",),
    "fmserve.api.model": ("Model",),
    "fmserve.api.retraining": ("retrain",),
    "fmserve.api.stores": (
        "activate",
        "clear_catalog",
        "paused_ads",
        "remove_ads",
        "resume_ads",
        "rollback",
        "update_catalog",
    ),
    "fmserve.api.training": ("evaluate", "train"),
    "fmserve.registry.catalog_publishing": ("publish_catalog",),
    "fmserve.registry.publishing": ("NotActivatedError", "publish"),
}


def __getattr__(name: str) -> object:
    """Import on first use, so that a command that scores nothing does not load the compiler."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'fmserve' has no attribute {name!r}")
