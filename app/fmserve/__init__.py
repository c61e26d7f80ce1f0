"""Click probabilities from factorization machines. docs/python.md describes this API.

model = fmserve.Model.build(w0, w, V, names)
model.predict({"city": "Shanghai"}, [{"ad": "disney"}, {"ad": "loans"}])
model.save("model.fm")
fmserve.publish(model, "model_store")
"""

import importlib
from typing import TYPE_CHECKING

from fmserve.errors import FmserveError

if TYPE_CHECKING:
    from fmserve.api.catalog import Catalog
    from fmserve.api.model import Model
    from fmserve.api.stores import activate, clear_catalog, remove_ads, rollback, update_catalog
    from fmserve.api.training import evaluate, train
    from fmserve.registry.catalog_publishing import publish_catalog
    from fmserve.registry.publishing import NotActivatedError, publish

__version__ = "0.3.0"
__all__ = [
    "Catalog",
    "FmserveError",
    "Model",
    "NotActivatedError",
    "activate",
    "clear_catalog",
    "evaluate",
    "publish",
    "publish_catalog",
    "remove_ads",
    "rollback",
    "train",
    "update_catalog",
]

_HOMES = {
    "Catalog": "fmserve.api.catalog",
    "Model": "fmserve.api.model",
    "NotActivatedError": "fmserve.registry.publishing",
    "activate": "fmserve.api.stores",
    "rollback": "fmserve.api.stores",
    "evaluate": "fmserve.api.training",
    "train": "fmserve.api.training",
    "publish": "fmserve.registry.publishing",
    "update_catalog": "fmserve.api.stores",
    "remove_ads": "fmserve.api.stores",
    "clear_catalog": "fmserve.api.stores",
    "publish_catalog": "fmserve.registry.catalog_publishing",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that a command that scores nothing does not load the compiler."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fmserve' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
