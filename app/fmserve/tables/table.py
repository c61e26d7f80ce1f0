"""What every format offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from fmserve.errors import InputError, listed, quote
from fmserve.files import Progress
from fmserve.tables.rows import TableRows


class Table(ABC):
    path: Path
    columns: tuple[str, ...]
    has_pairs = False  # Whether its batches hold libsvm's pairs. Its only column is then `label`.
    header_hint = ""  # What to try when the columns are not the ones expected.

    @abstractmethod
    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        """Read the file from its start, a few megabytes at a time. Only blank rows are skipped; no batch is empty."""

    def require(self, name: str, option: str) -> None:
        """Raise unless the column that an option names is there."""
        if name in self.columns:
            return
        lack = f"{self.path} has no column {quote(name)} for {option}"
        if alike := [column for column in self.columns if column.casefold() == name.casefold()]:
            raise InputError(f"{lack}, but has {quote(alike[0])}, which differs in letter case")
        raise InputError(f"{lack}. {self.describe_columns()}")

    def describe_columns(self) -> str:
        return f"Its columns are {listed(self.columns)}.{self.header_hint}"
