"""The server's settings. Each is an `FMSERVE_*` variable, and a flag of `fmserve serve` overrides one."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from fmserve.errors import InputError
from fmserve.store import DEFAULT_STORE

DEFAULT_PORT = 8000


def _default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fmserve"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FMSERVE_", env_ignore_empty=True, str_strip_whitespace=True)

    store: str = Field(DEFAULT_STORE, repr=False)
    host: str = "127.0.0.1"
    port: int = Field(DEFAULT_PORT, ge=0, le=65535)
    workers: int = Field(1, ge=1, le=256)
    pin: str | None = None
    cache_dir: Path = Field(default_factory=_default_cache_dir)
    token: str | None = Field(None, repr=False)
    admin_token: str | None = Field(None, repr=False)
    batch_rows: int = Field(1024, ge=1, le=10_000)
    max_wait_ms: float = Field(10, gt=0)
    drain_seconds: int = Field(5, ge=0, le=3600)
    # Longer than load balancers keep an idle connection, so that they close it first and never reuse a closed one.
    # Google's keeps one longest, for 600 s.
    idle_seconds: int = Field(620, ge=1)
    request_seconds: float = Field(10, gt=0)
    access_log: bool = False
    log_dir: Path | None = None
    log_share: float = Field(1, gt=0, le=1)
    log_max_mb: float = Field(10_000, ge=1, le=1e9)
    log_file_seconds: float = Field(300, gt=0)

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets FMSERVE_PORT=tcp://… in every pod of a namespace that has a Service named fmserve."""
        return DEFAULT_PORT if isinstance(port, str) and port.startswith("tcp://") else port

    @classmethod
    def from_flags(cls, **flags: Any) -> Self:
        """A flag that is None was not given."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            faults = (
                f"{fault['loc'][0]} (FMSERVE_{str(fault['loc'][0]).upper()}): {fault['msg']}"
                for fault in error.errors()
            )
            raise InputError("; ".join(faults)) from None
