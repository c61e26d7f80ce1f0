"""The replies' shapes in the OpenAPI schema. That of /model is in serving/monitoring/server_info.py."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

IgnoredNames = Annotated[
    list[str | int], Field(description="Fields or row numbers that the model lacks. Absent if none.")
]


class PredictReply(BaseModel):
    version: str
    p_click: list[float | None] = Field(description="One for each candidate or ad, in order; null for an unknown ad.")
    ignored: IgnoredNames = []
    unknown_ads: list[str | int] = []


class ModelsReply(BaseModel):
    models: dict[str, PredictReply]


class RankReply(BaseModel):
    version: str
    ads: list[str]
    p_click: list[float]
    bid: list[float] = Field([], description="Only in a ranking by value.")
    value: list[float] = Field([], description="p_click × bid. Only in a ranking by value.")
    ignored: IgnoredNames = []


class ModelsRankReply(ModelsReply):
    ads: list[str]
    value: list[float] = Field(description="The product of the models' p_click, and of the bid in a ranking by value.")
    bid: list[float] = Field([], description="Only in a ranking by value.")


class ReloadReply(BaseModel):
    version: str | None = Field(default=None, description="Of the default model.")
    catalog: str | None = None
    models: dict[str, str] | None = Field(default=None, description="The version of each model, if there are several.")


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
