"""The shape of /model's reply, for the server that writes it and for `--wait`, which reads it.

A new key needs a default, so that a command can still read the reply of an older server.
"""

from pydantic import BaseModel, Field

from fmserve.serving.monitoring.status import ServerProblem, StoredState, Workers


class StoreInfo(BaseModel):
    name: str
    option: str = Field(description="The --store option for commands. STORE replaces a URL that has a password.")
    reachable: bool
    generation: int = Field(description="Numbers the last change that this server has read.")
    held: bool = Field(description="Whether a rollback holds any model, or the catalog.")
    catalog_held: bool
    catalogs: StoredState | None = Field(default=None, description="The catalog's versions in the store.")
    pinned: str | None


class CatalogInfo(BaseModel):
    version: str
    age_seconds: float
    ads: int
    paused: int = Field(default=0, description="How many of those ads are paused.")
    paused_version: str | None = Field(default=None, description="The version of the list of paused ads.")
    has_bids: bool
    used: bool = Field(description="False if the model has none of its columns, so that all ads score alike.")
    fields: list[str] = Field(description="The columns that the model uses. `features` must not give these.")
    other_columns: list[str]


class SideInfo(BaseModel):
    version: str
    scores: int = Field(description="How many /predict has given on this server since `counted_since`.")
    mean_p_click: float | None
    unit: str | None = Field(description="A unit that gets this side, unless the share is too small to find one.")


class TrialInfo(BaseModel):
    version: str
    family: str
    share: float
    live: SideInfo
    trial: SideInfo
    first_version: str | None = Field(default=None, description="The challenger's version when the trial began.")
    counted_since: str | None = Field(default=None, description="When this server began to serve the trial.")
    learnt_until: str | None = Field(default=None, description="How far the version on trial has learnt the log.")


class LastRunInfo(BaseModel):
    """The last run of `retrain` that learnt something, or found that it must not."""

    at: str
    calibration: float | None = Field(
        description="Predicted over observed clicks in its newest stretch, if it had any."
    )
    pending_since: str | None = Field(description="From then on, the impressions are suspect, and wait for a person.")


class NamedModelInfo(BaseModel):
    version: str | None = Field(default=None, description="What is served, if anything.")
    family: str | None = None
    family_title: str | None = None
    age_seconds: float | None = None
    wanted: str | None = Field(description="The version that the store asks for.")
    pinned: str | None
    held: bool
    loading: bool = Field(description="Whether its model, its trial or its catalog is about to change.")
    learnt_until: str | None = Field(default=None, description="The time up to which `wanted` has learnt the log.")
    last_run: LastRunInfo | None = None
    stored: StoredState | None = Field(default=None, description="Its versions in the store, if that can be changed.")
    catalog: CatalogInfo | None = None
    trial: TrialInfo | None = None
    problems: list[ServerProblem]


class LogInfo(BaseModel):
    folder: str
    share: float
    written: int = Field(description="Records, since the server started.")
    dropped: int = Field(description="Records lost to a slow or full disk.")


class ServerInfo(BaseModel):
    fmserve_version: str = ""
    models: dict[str, NamedModelInfo]
    store: StoreInfo
    workers: Workers
    log: LogInfo | None
    problems: list[ServerProblem]
