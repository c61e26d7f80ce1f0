"""What every format offers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from fmserve.errors import InputError, listed, quote
from fmserve.files import Progress
from fmserve.tables.rows import TableRows

UsualColumns = Sequence[Sequence[str]] | None  # See `open_table`.

MAX_COLUMNS = 10_000
DEFAULT_SEPARATOR = "|"
JOINED_MARK = "_p_click"  # A column that tells a log which `fmserve join` wrote.
BATCH_ROWS = 32_768  # For a format that is not read in blocks of bytes.


class Table(ABC):
    path: Path | str  # What messages call it.
    files: tuple[Path, ...] = ()
    columns: tuple[str, ...]
    has_pairs = False  # Whether its batches hold libsvm's pairs. Its only column is then `label`.
    header_hint = ""  # What to try when the columns are not the ones expected.

    @abstractmethod
    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        """Read the table from its start, a few megabytes at a time. Only blank rows are skipped; no batch is empty."""

    def expect_labels(self) -> None:  # noqa: B027
        """Say that every row must have a label, which settles how a libsvm row starts."""

    def require(self, name: str, option: str) -> None:
        """Raise unless the column that an option names is there."""
        if name in self.columns:
            return
        lack = f"{self.path} has no column {quote(name)} for {option}"
        if alike := [column for column in self.columns if column.casefold() == name.casefold()]:
            raise InputError(f"{lack}, but has {quote(alike[0])}, which differs in letter case")
        raise InputError(f"{lack}. {self.describe_columns()}")

    def list_option(self, text: str) -> tuple[str, str]:
        """The column and the separator in `--list COL[:SEP]`. Either of them may hold a colon."""
        names = [name for name in self.columns if text == name or text.startswith(f"{name}:")]
        name = max(names, key=len, default=text.partition(":")[0])
        return name, DEFAULT_SEPARATOR if text == name else text[len(name) + 1 :]

    def describe_columns(self) -> str:
        return f"Its columns are {listed(self.columns)}.{self.header_hint}"


def refuse_repeated_names(path: Path | str, names: Sequence[str], hint: str = "") -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path}: two columns are named {quote(repeated[0])}.{hint}")
