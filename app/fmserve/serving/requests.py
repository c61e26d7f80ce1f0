"""What the data plane is asked, and what it answers. Rows stay as unparsed JSON, which only the encoder reads.

The annotations also give the routes' request bodies in the OpenAPI schema.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, structs

from fmserve.catalog.catalog import Catalog
from fmserve.errors import RequestError, TooLargeError
from fmserve.features.json.encoder import JsonRows
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.models.scored import Scored
from fmserve.ranking.ranker import Ranking

MAX_ID_CHARACTERS = 256
MAX_MODELS = 64  # In one request.


def _json(description: str, **schema: Any) -> Meta:
    return Meta(description=description, extra_json_schema=schema)


_VALUE = {"type": ["string", "number", "boolean", "null"]}
_VALUES = {"type": "array", "items": _VALUE}
_ID = {"type": ["string", "integer"]}
_PAIR = {"type": "array", "prefixItems": [_ID, {"type": "number"}], "minItems": 2, "maxItems": 3}
_ROW = [
    {"title": "Fields, which may be nested", "type": "object"},
    {"title": "Pairs of a feature and its x", "type": "array", "items": _PAIR},
]
_ROWS = {"title": "Rows", "type": "array", "items": {"anyOf": _ROW}, "maxItems": MAX_CANDIDATES}
_COLUMN = {"type": "array", "maxItems": MAX_CANDIDATES}
_COLUMNS = {"title": "Columns of equal length", "type": "object", "additionalProperties": _COLUMN}
RawFeatures = Annotated[Raw, _json("The impression, or the part that all candidates share.", anyOf=_ROW)]
Candidates = Annotated[Raw, _json("A row for each ad, or a column for each field.", anyOf=[_ROWS, _COLUMNS])]
AdIds = Annotated[Raw, _json("Ids of the catalog's ads.", type="array", items=_ID, maxItems=MAX_CANDIDATES)]
_NONE_OF = {"type": "object", "properties": {"not": _VALUES}}
Where = Annotated[
    Raw,
    _json(
        "An ad needs one listed value of each field, or none of those under `not`. null stands for no value.",
        type="object",
        additionalProperties={"anyOf": [_VALUES, _NONE_OF]},
    ),
]
Name = Annotated[str | None, Meta(description="The model to score with. Without it, `default`.")]
ModelNames = Annotated[
    Annotated[list[str], Meta(min_length=1, max_length=MAX_MODELS)] | None,
    Meta(description="Several models, each of which scores the whole request. /rank ranks by their product."),
]
Unit = Annotated[str | int | None, Meta(description="Usually the user's id. A unit stays on one side of a trial.")]
RequestId = Annotated[str | int | None, Meta(description="The request's id in the prediction log.")]


class Request(Struct, forbid_unknown_fields=True, gc=False, kw_only=True):
    """What chooses the deployment."""

    model: Name = None
    unit: Unit = None

    def json_bytes(self) -> int:
        """Of all its parts that are still JSON."""
        return sum(len(part) for part in structs.astuple(self) if isinstance(part, Raw))


class RowRequest(Request, kw_only=False):
    features: RawFeatures
    ad: Annotated[str | int | None, Meta(description="The id of a catalog's ad, which is the rest of the row.")] = None


class ScoringRequest(Request, kw_only=True):
    id: RequestId = None

    def check_id(self) -> None:
        if self.id is not None and len(str(self.id)) > MAX_ID_CHARACTERS:
            raise TooLargeError(f"longer than the limit of {MAX_ID_CHARACTERS} characters", ["id"], "too_long")


class PredictBody(ScoringRequest, kw_only=False):
    """The whole body of a /predict, as /docs and the error messages describe it."""

    features: RawFeatures = Raw()
    candidates: Candidates = Raw()
    ads: AdIds = Raw()
    models: ModelNames = None


class PredictRequest(ScoringRequest):
    """A /predict without its `features` and `candidates`, which are in its batch's `rows`."""

    # Any other id fails to decode here, and `check_id` then decides.
    id: Annotated[str, Meta(max_length=MAX_ID_CHARACTERS)] | Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    ads: Raw = Raw()
    models: ModelNames = None


class PredictBatch(Struct, gc=False):
    requests: Sequence[PredictRequest]
    rows: JsonRows
    version: str | None = None  # If it is given, this one of the model's served versions scores the requests.


class RankRequest(ScoringRequest, kw_only=False):
    features: RawFeatures
    top: Annotated[int, Meta(ge=1)] = 10
    by: Annotated[Literal["p_click", "value"], Meta(description="`value` is p_click × bid.")] = "p_click"
    exclude: AdIds = Raw()
    where: Where = Raw()
    models: ModelNames = None


class TrialSide(Struct, frozen=True, gc=False):
    salt: str  # Tells one trial from another.
    is_challenger: bool  # Or else the live version scored, as the trial's control.
    share: float  # The challenger's share of the traffic.


class Source(Struct, frozen=True, gc=False):
    """Who gave an answer."""

    name: str
    version: str
    trial: TrialSide | None
    catalog: Catalog | None  # If the ads came from it.


class PredictAnswer(Struct, gc=False):
    """One deployment's answer to some requests."""

    source: Source
    scored: Scored


class RankAnswer(Struct, gc=False):
    source: Source
    ranking: Ranking


class RowAnswer(Struct, gc=False):
    """An explanation or an embedding."""

    json: bytes
    catalog: Catalog | None  # If the row's ad came from it.


def detached(error: RequestError) -> RequestError:
    """A caught fault without its frames, which would keep a replaced model mapped."""
    error.__context__ = None
    return error.with_traceback(None)
