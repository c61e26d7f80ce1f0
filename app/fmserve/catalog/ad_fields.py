"""One of a catalog's ads as part of a row, for the routes that take a score apart."""

import msgspec

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.compatibility import given_fields
from fmserve.errors import RequestError, quote
from fmserve.features.text.texts import Texts
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.models.row_entries import KnownAd


def find_ad(catalog: Catalog, model: Model, ad_id: str | int) -> KnownAd:
    (ad,) = catalog.find(Texts.of([str(ad_id)])).tolist()
    if ad == ABSENT:
        raise RequestError(f"the catalog has no ad {quote(str(ad_id))}", ["ad"])
    if ad in catalog.paused_ads:
        raise RequestError(f"the ad {quote(str(ad_id))} is paused", ["ad"])
    record, given = catalog.record(ad), given_fields(catalog, model)
    used = {name: cell for name, cell in record.items() if model.vocabulary.names.find(name) != ABSENT}
    return KnownAd(record, msgspec.Raw(msgspec.json.encode([used])), given)
