"""Importer: how a module in `trainers/` describes itself, so that `convert` treats all trainers alike."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from fmserve.files import Progress, Stream
from fmserve.importers.options import ImportOptions
from fmserve.importers.weights import ImportedWeights

# Each names its module.
FORMATS = ("libfm", "libffm", "xlearn", "alphafm", "npz", "torchfm", "deepctr", "fuxictr", "spark")


class Importer(NamedTuple):
    read_file: Callable[[Stream, ImportOptions], ImportedWeights] | None = None  # It has one of these two.
    read_folder: Callable[[Path, ImportOptions, Progress], ImportedWeights] | None = None
    folder_holds: str = ""
    # What --vocabulary gives a name to: rows of V, each field's ids, or nothing, if the file has its own names.
    vocabulary_names: Literal["rows", "ids", "nothing"] = "rows"
    own_options: tuple[str, ...] = ()  # Those that it takes, of the options that only some trainers do.
    what_to_check: str = ""  # The options that may be wrong, in words, when checked rows of fields do not match.
    rows_need_header: bool = False  # Whether the rows of --check must name their columns.


def load_importer(format_name: str) -> Importer:
    """A module is imported only when it is needed, as Spark's needs the `train` extra."""
    importer: Importer = pkgutil.resolve_name(f"fmserve.importers.trainers.{format_name}:IMPORTER")
    return importer
