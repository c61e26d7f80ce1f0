"""Every fault that a user can cause. A message says where, what was expected and what came."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

BodyPath = Sequence[str | int]


class FmserveError(Exception):
    """A fault whose message is complete by itself: commands print it without a traceback."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Python's own way calls `__init__` with the message, which is not what every subclass takes."""
        return _with_message, (type(self), self.args), self.__dict__


def _with_message(kind: type[FmserveError], args: tuple[Any, ...]) -> FmserveError:
    return kind.__new__(kind, *args)


class ModelError(FmserveError):
    """A model or a catalog, in a file or in memory, is not whole or not valid."""


class InputError(FmserveError):
    """A log, a vocabulary, another trainer's file or an option cannot be used as given."""


class StoreError(FmserveError):
    """A store cannot do what was asked."""


class StoreUnreachableError(StoreError):
    """A store did not answer, or denied access."""


class NeedsPersonError(FmserveError):
    """`retrain` has done what it safely can. `report` is what it would have returned."""

    def __init__(self, message: str, report: dict[str, Any]) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[type["NeedsPersonError"], tuple[str, dict[str, Any]]]:
        return type(self), (str(self), self.report)


class IgnoredWarning(UserWarning):
    """Rows hold fields or row numbers that the model lacks."""


class RequestError(FmserveError):
    """A request cannot be scored. `place` is the path to the fault inside its body."""

    status = 422

    def __init__(self, cause: str, place: BodyPath = (), kind: str = "value_error") -> None:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(".")
        super().__init__(f"{path}: {cause}" if path else cause)
        self.cause = cause
        self.place = tuple(place)
        self.kind = kind

    def of_model(self, name: str) -> "RequestError":
        """For a request that names several models: the same fault, and which of them found it."""
        return type(self)(f"{self.cause} (model {name!r})", self.place, self.kind)


class NotFoundError(RequestError):
    """A request names a model that the server does not have."""

    status = 404


class TooLargeError(RequestError):
    """A request is past a stated limit of size."""

    status = 413


class UnavailableError(RequestError):
    """The server is overloaded, the request is past its deadline, or there is no model yet."""

    status = 503


@contextmanager
def faults_in(path: Path | str) -> Iterator[None]:
    """Put the path before the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def quote(text: str) -> str:
    """Users' text as a message shows it: escaped, and cut if long."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quote, names[:most])) + more
