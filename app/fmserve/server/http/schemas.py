"""The routes' shapes in the OpenAPI schema. Scoring routes do not validate with these: `bodies.py` is faster."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from fmserve.features.limits import MAX_CANDIDATES
from fmserve.server.http.description import ModelInfo
from fmserve.server.messages import ProblemKind

Value = str | float | bool | None
Fields = Annotated[dict[str, Value | list[Value]], Field(title="Fields")]
Row = Fields | Annotated[list[tuple[str | int, float]], Field(title="Pairs of a feature and its x")]
AdIds = Annotated[list[str | int], Field(max_length=MAX_CANDIDATES)]
Ignored = Annotated[list[str | int], Field(description="Fields or row numbers that the model lacks. Absent if none.")]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PredictRequest(_Request):
    features: Row = Field(default_factory=dict, description="The impression, or the part that all candidates share.")
    candidates: list[Row] = Field(default_factory=list, max_length=MAX_CANDIDATES)
    ads: AdIds = Field(default_factory=list, description="Ids of the catalog's ads, in place of `candidates`.")


class RankRequest(_Request):
    features: Row
    top: int = Field(10, ge=1)
    by: Literal["p_click", "value"] = Field("p_click", description="`value` is p_click × bid.")
    exclude: AdIds = Field(default_factory=list)
    where: dict[str, list[Value]] = Field(
        default_factory=dict, description="An ad needs one listed value of each field."
    )


class RowRequest(_Request):
    features: Row


class PredictReply(BaseModel):
    version: str
    p_click: list[float | None] = Field(description="One for each candidate or ad, in order; null for an unknown ad.")
    ignored: Ignored = []
    unknown_ads: list[str | int] = []


class RankReply(BaseModel):
    version: str
    ads: list[str]
    p_click: list[float]
    ignored: Ignored = []


class ProblemInfo(BaseModel):
    kind: ProblemKind
    message: str


class StoreInfo(BaseModel):
    name: str
    reachable: bool
    held: bool
    pinned: str | None


class CatalogInfo(BaseModel):
    version: str
    age_seconds: float
    ads: int
    has_bids: bool
    fields: list[str] = Field(description="The columns that the model uses. `features` must not give these.")
    other_columns: list[str]


class ServedInfo(ModelInfo):
    published_at: str
    age_seconds: float
    catalog: CatalogInfo | None
    store: StoreInfo
    problems: list[ProblemInfo]


class ReloadReply(BaseModel):
    version: str
    catalog: str | None = None


class Health(BaseModel):
    status: Literal["live", "ready"]


class Fault(BaseModel):
    type: str
    loc: list[str | int]
    msg: str


class Invalid(BaseModel):
    detail: list[Fault]


class Refusal(BaseModel):
    detail: str
