"""What the data plane is asked, and what it answers. Rows stay as unparsed JSON, which the encoder reads in place.

The annotations also give the routes' request bodies in the OpenAPI schema.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

from fmserve.features.limits import MAX_CANDIDATES


def _json(description: str, **schema: Any) -> Meta:
    return Meta(description=description, extra_json_schema=schema)


_VALUE = {"type": ["string", "number", "boolean", "null"]}
_VALUES = {"type": "array", "items": _VALUE}
_ID = {"type": ["string", "integer"]}
_PAIR = {"type": "array", "prefixItems": [_ID, {"type": "number"}], "minItems": 2, "maxItems": 2}
_ROW = [
    {"title": "Fields", "type": "object", "additionalProperties": {"anyOf": [_VALUE, _VALUES]}},
    {"title": "Pairs of a feature and its x", "type": "array", "items": _PAIR},
]
Features = Annotated[Raw, _json("The impression, or the part that all candidates share.", anyOf=_ROW)]
Candidates = Annotated[Raw, _json("A row for each ad.", type="array", items={"anyOf": _ROW}, maxItems=MAX_CANDIDATES)]
AdIds = Annotated[Raw, _json("Ids of the catalog's ads.", type="array", items=_ID, maxItems=MAX_CANDIDATES)]
Where = Annotated[
    Raw, _json("An ad needs one listed value of each field.", type="object", additionalProperties=_VALUES)
]


class PredictRequest(Struct, forbid_unknown_fields=True, gc=False):
    features: Features = Raw()
    candidates: Candidates = Raw()
    ads: AdIds = Raw()


class RankRequest(Struct, forbid_unknown_fields=True):
    features: Features
    top: Annotated[int, Meta(ge=1)] = 10
    by: Annotated[Literal["p_click", "value"], Meta(description="`value` is p_click × bid.")] = "p_click"
    exclude: AdIds = Raw()
    where: Where = Raw()


class RowRequest(Struct, forbid_unknown_fields=True):
    features: Features


class Scores(Struct, gc=False):
    version: str
    catalog: str | None  # Its version, if the ads came from it.
    p_click: Sequence[float | None]
    ignored: Sequence[str | int]
    unknown_ads: Sequence[Raw] = ()
    ads: Sequence[str] = ()  # Those that a search found.
