"""A section's index: which versions it holds and which one is live."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from fmserve.errors import StoreError

FORMAT = 1
VERSION_PATTERN = "[0-9a-z]{1,64}"  # A version becomes part of a path or a key.


class GarbledIndexError(StoreError):
    """The index is there, but it is not one."""


@dataclass(frozen=True)
class Release:
    """One stored file."""

    version: Annotated[str, msgspec.Meta(pattern=rf"\A{VERSION_PATTERN}\Z")]
    size: Annotated[int, msgspec.Meta(ge=0, le=2**40)]
    sha256: str
    published_at: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    negative_rate: float | None = None


@dataclass(frozen=True)
class State:
    """A section at one moment. The generation rises with each change, and starts again in a store that was wiped."""

    generation: int = 0
    releases: tuple[Release, ...] = ()  # Newest first.
    history: tuple[str, ...] = ()  # The live version, then those that rollbacks would reach, in turn.
    held: bool = False

    @property
    def live(self) -> Release | None:
        return self.get(self.history[0]) if self.history else None

    def get(self, version: str) -> Release | None:
        return next((release for release in self.releases if release.version == version), None)

    def starting_with(self, prefix: str) -> list[Release]:
        return [release for release in self.releases if prefix and release.version.startswith(prefix.lower())]

    def find(self, prefix: str) -> Release | None:
        """The release with this version, or the only one whose version starts so."""
        matches = self.starting_with(prefix)
        return matches[0] if len(matches) == 1 else self.get(prefix.lower())


class _Header(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


def encode(state: State) -> bytes:
    return msgspec.json.format(msgspec.json.encode({"format": FORMAT, **msgspec.to_builtins(state)})) + b"\n"


def decode(index: bytes | None, store_name: str) -> State:
    if index is None:
        return State()
    try:
        if (found := msgspec.json.decode(index, type=_Header).format) > FORMAT:
            raise StoreError(
                f"{store_name}: the index has format {found}, and this fmserve reads up to {FORMAT}. Upgrade fmserve"
            )
        state = msgspec.json.decode(index, type=State)
        if state.generation < 1 or not set(state.history) <= {release.version for release in state.releases}:
            raise ValueError("it contradicts itself")
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise GarbledIndexError(f"{store_name}: the index is garbled ({error}). The next publish mends it") from None
    return state
