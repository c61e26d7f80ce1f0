"""A bucket of S3, or of a service like it, reached with the usual AWS variables and roles."""

import os
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from obstore import exceptions
from obstore.store import S3Store

from fmserve.errors import StoreError, StoreUnreachableError

if TYPE_CHECKING:
    from obstore import GetOptions
    from obstore.store import ClientConfig

PART_BYTES = 8 * 2**20
PARTS_AT_ONCE = 4
_DENIED = exceptions.PermissionDeniedError, exceptions.UnauthenticatedError

# Each source of credentials, in obstore's order: the variables that it needs, and others that belong to it.
_CREDENTIAL_SOURCES = (
    (("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), ("AWS_SESSION_TOKEN",)),
    (("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"), ()),
    (("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",), ()),
    (("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"), ()),
)


class DeniedError(StoreUnreachableError):
    """The credentials are wrong, or their policy does not allow the request."""


class Bucket:
    def __init__(self, url: str) -> None:
        # The URL is not quoted, since someone may have put keys into it.
        if not (parts := re.fullmatch(r"s3://([\w.-]+)(?:/(.*))?", url, re.IGNORECASE | re.ASCII)):
            raise StoreError("expected s3://BUCKET/PATH. Keys and the endpoint go in the AWS_* variables")
        self.name, self.key = parts[1], (parts[2] or "").strip("/")
        self.url = f"s3://{self.name}/{self.key}".rstrip("/")
        if self.key and {"", ".", ".."} & set(self.key.split("/")):
            raise StoreError(f"{self.url}: no part of the path may be empty, . or ..")
        self.endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")

    @cached_property
    def client(self) -> S3Store:
        return self._connect(3, {"timeout": "60s"})

    @cached_property
    def quick_client(self) -> S3Store:
        """For small reads, which must soon tell that the service is away."""
        return self._connect(1, {"timeout": "3s"})

    @cached_property
    def client_without_retries(self) -> S3Store:
        """For conditional writes. One that is sent again can lose a race to itself, so its caller must know of that.

        Each has a connection of its own, because MinIO closes one without notice after a condition has failed.
        """
        return self._connect(0, {"timeout": "20s", "pool_max_idle_per_host": "0"})

    def read_in_parts(self, key: str, size: int, e_tag: str | None) -> Iterator[bytes]:
        def read_part(start: int) -> bytes:
            options: GetOptions = {"range": (start, min(start + PART_BYTES, size)), "if_match": e_tag or "*"}
            return self.client.get(key, options=options).bytes().to_bytes()

        coming: deque[Future[bytes]] = deque()
        with ThreadPoolExecutor(PARTS_AT_ONCE) as threads:
            for start in range(0, size, PART_BYTES):
                coming.append(threads.submit(read_part, start))
                if len(coming) == PARTS_AT_ONCE:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()

    @contextmanager
    def talking(self, when_cut_off: str = "") -> Iterator[None]:
        """Turns obstore's errors into StoreErrors, but lets FileNotFoundError through for a missing key."""
        try:
            yield
        except FileNotFoundError as error:
            if "NoSuchBucket" in str(error):
                raise StoreUnreachableError(f"{self.url}: there is no bucket {self.name}") from None
            raise
        except exceptions.BaseError as error:
            # obstore has no type of its own for a listing that is denied.
            if isinstance(error, _DENIED) or "status code: 403 " in str(error):
                raise DeniedError(f"{self.url} denied access: {cause_of(error)}") from None
            cause = f"{cause_of(error)}. {when_cut_off}".removesuffix(". ")
            raise StoreUnreachableError(f"{self.url} is unreachable: {cause}") from None

    def _check_credentials(self) -> None:
        """obstore passes over a source that is half set, and would act as the instance's role without a word."""
        if os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "on", "yes", "y"):
            return
        for needed, optional in _CREDENTIAL_SOURCES:
            if not (lacking := [name for name in needed if not os.environ.get(name)]):
                return
            if given := next(filter(os.environ.get, (*needed, *optional)), None):
                raise DeniedError(f"{self.url} needs credentials: {given} is set without {' and '.join(lacking)}")
        # obstore does not know this variable of AWS's own tools.
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
            raise DeniedError(f"{self.url} needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")

    def _connect(self, retries: int, options: "ClientConfig") -> S3Store:
        self._check_credentials()
        options = {"allow_http": self.endpoint.startswith("http://"), **options}
        with self.talking():
            return S3Store(
                self.name,
                config={"endpoint": self.endpoint} if self.endpoint else {},
                client_options=options,
                retry_config={"max_retries": retries},
            )


def cause_of(error: Exception) -> str:
    """Never the service's whole reply, which can repeat the request with its session token."""
    text = str(error)
    if said := re.findall(r"<(?:Code|Message)>([^<]*)<", text)[:2]:
        return ": ".join(said).rstrip(".")
    return re.split(r"\n|<", text)[0].removeprefix("Generic S3 error: ").rstrip(".: ")
