"""The server's settings. Each is an `FMSERVE_*` variable, and a flag of `fmserve serve` overrides one."""

import hashlib
import os
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from fmserve.errors import InputError
from fmserve.store import DEFAULT_STORE

DEFAULT_PORT = 8000
_WAITING_FOR_S3_MB = 500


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
    log_dir: str | None = None  # A folder, or s3://BUCKET/PREFIX.
    log_share: float = Field(1, gt=0, le=1)
    log_max_mb: float = Field(10_000, ge=1, le=1e9)
    log_file_seconds: float = Field(300, gt=0)

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets FMSERVE_PORT=tcp://… in every pod of a namespace that has a Service named fmserve."""
        return DEFAULT_PORT if isinstance(port, str) and port.startswith("tcp://") else port

    @model_validator(mode="after")
    def _limit_files_that_wait_for_s3(self) -> Self:
        """They are in the cache folder, and a pod that fills its volume is evicted."""
        if self.logs_to_s3 and "log_max_mb" not in self.model_fields_set:
            self.log_max_mb = _WAITING_FOR_S3_MB
        return self

    @property
    def logs_to_s3(self) -> bool:
        return "://" in (self.log_dir or "")  # Any other kind of URL is refused as S3's, and not made into a folder.

    @property
    def log_folder(self) -> Path:
        """Where workers write the log, if there is one. For S3, that is where its files wait."""
        assert self.log_dir
        if not self.logs_to_s3:
            return Path(self.log_dir)
        return self.cache_dir / f"log-{hashlib.sha256(self.log_dir.encode()).hexdigest()[:16]}"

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
