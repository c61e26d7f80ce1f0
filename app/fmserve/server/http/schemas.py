"""The replies' shapes in the OpenAPI schema."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from fmserve.server.http.description import ModelInfo
from fmserve.serving.status import ProblemKind

Ignored = Annotated[list[str | int], Field(description="Fields or row numbers that the model lacks. Absent if none.")]


class PredictReply(BaseModel):
    version: str
    p_click: list[float | None] = Field(description="One for each candidate or ad, in order; null for an unknown ad.")
    ignored: Ignored = []
    unknown_ads: list[str | int] = []


class ModelsReply(BaseModel):
    models: dict[str, PredictReply]


class RankReply(BaseModel):
    version: str
    ads: list[str]
    p_click: list[float]
    bid: list[float] = Field([], description="Only in a ranking by value.")
    value: list[float] = Field([], description="p_click × bid. Only in a ranking by value.")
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
