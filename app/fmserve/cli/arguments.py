"""Arguments that several commands take, and their checks."""

from pathlib import Path
from typing import Annotated

import typer

from fmserve.api.tables import column_names
from fmserve.errors import InputError

# MODEL and LOG are texts, since a Path would make one slash of the two in a URL.
ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model file, on disk or in S3, or a store for its live version.")
]
NameOption = Annotated[str, typer.Option("--name", metavar="NAME", help="Which model, if the store holds several.")]
LogsArgument = Annotated[
    list[str],
    typer.Argument(metavar="LOG", help="CSV, TSV, JSON Lines, Parquet or libsvm: files, folders, patterns or s3://."),
]
LabelOption = Annotated[
    str | None, typer.Option(metavar="COL", help="The column of clicks: 0/1, -1/1 or true/false. Guessed by its name.")
]
WeightOption = Annotated[str | None, typer.Option(metavar="COL", help="The column that says how much each row counts.")]
ImpressionsOption = Annotated[
    str | None, typer.Option(metavar="COL", help="The column of each row's impressions. The label then counts clicks.")
]
ColumnsOption = Annotated[
    str | None, typer.Option(metavar="A,B,…", help="The names of all the columns, for a log without a header.")
]
MaxShiftOption = Annotated[
    float, typer.Option(metavar="F", help="Stop if the click rate has moved by more than this factor, as in an outage.")
]
AcceptShiftOption = Annotated[
    bool, typer.Option("--accept-shift", help="Continue even if the click rate has moved past --max-shift.")
]


def check_output(output: Path, option: str, *inputs: Path) -> None:
    """Fail before the work, not after it."""
    for source in inputs:
        source.stat()
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"{output}: {option} must name a file in a folder that exists")
    if output.exists() and any(map(output.samefile, inputs)):
        raise InputError(f"{output}: {option} would overwrite this input")


def split_names(options: list[str] | None) -> list[str]:
    return [name for option in options or () for name in column_names(option)]


def split_columns(option: str | None) -> list[str] | None:
    return None if option is None else column_names(option)
