"""The replies' shapes in the OpenAPI schema."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from fmserve.server.http.model_info import ModelInfo
from fmserve.serving.status import ProblemKind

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


class ProblemInfo(BaseModel):
    kind: ProblemKind
    message: str = Field(description="The cause, and what is served meanwhile.")
    model: str | None = Field(description="Its name, or null if the problem is the whole server's.")


class StoreInfo(BaseModel):
    name: str
    option: str = Field(description="What names it in a command, in any shell. STORE stands for a URL with a password.")
    reachable: bool
    generation: int = Field(description="Of the last change that this server has read.")
    held: bool = Field(description="Whether a rollback holds any model, or the catalog.")
    catalog_held: bool
    pinned: str | None


class CatalogInfo(BaseModel):
    version: str
    age_seconds: float
    ads: int
    has_bids: bool
    used: bool = Field(description="False if the model has none of its columns, so that all ads score alike.")
    fields: list[str] = Field(description="The columns that the model uses. `features` must not give these.")
    other_columns: list[str]


class SideInfo(BaseModel):
    version: str
    scores: int = Field(description="How many /predict has given on this server since the trial began here.")
    mean_p_click: float | None
    unit: str | None = Field(description="One that is dealt this side, unless its share is too small to find one.")


class TrialInfo(BaseModel):
    version: str
    family: str
    share: float
    live: SideInfo
    trial: SideInfo


class NamedModelInfo(BaseModel):
    version: str | None = Field(default=None, description="What is served, if anything.")
    family: str | None = None
    family_title: str | None = None
    age_seconds: float | None = None
    wanted: str | None = Field(description="The version that the store asks for.")
    pinned: str | None
    held: bool
    loading: bool = Field(description="Whether its model, its trial or its catalog is about to change.")
    catalog: CatalogInfo | None = None
    trial: TrialInfo | None = None
    problems: list[ProblemInfo]


class WorkersInfo(BaseModel):
    count: int
    serving: int = Field(description="Those known to serve just what this reply says.")
    behind: int = Field(description="Those that may still answer with something else.")


class LogInfo(BaseModel):
    folder: str
    share: float
    written: int = Field(description="Records, since the server started.")
    dropped: int = Field(description="Records lost to a slow or full disk.")


class ServerInfo(BaseModel):
    models: dict[str, NamedModelInfo]
    store: StoreInfo
    workers: WorkersInfo
    log: LogInfo | None
    problems: list[ProblemInfo]


class ServedInfo(ServerInfo, ModelInfo):
    name: str
    published_at: str
    age_seconds: float
    catalog: CatalogInfo | None


class ReloadReply(BaseModel):
    version: str | None = Field(default=None, description="Of the default model.")
    catalog: str | None = None
    models: dict[str, str] | None = Field(default=None, description="The version of each, if there are others.")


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
