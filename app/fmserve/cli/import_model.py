"""`fmserve import`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fmserve.api.tables import column_names
from fmserve.cli.arguments import check_output
from fmserve.cli.model import entry_form
from fmserve.cli.terminal import progress_bar, say
from fmserve.errors import InputError
from fmserve.extras import require_train_extra

if TYPE_CHECKING:
    from fmserve.importers.convert import Imported

_LIBFM, _PYTORCH, _HASHED = "libFM and xLearn", "torchfm, DeepCTR and FuxiCTR", "Hashed features"


def import_(
    format_name: Annotated[
        str,
        typer.Argument(
            metavar="FORMAT",
            help="libfm, libffm, xlearn, alphafm, spark, torchfm, deepctr, fuxictr or npz (fastFM too).",
        ),
    ],
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="The trainer's file, gzipped or not, or Spark's or FuxiCTR's folder.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    vocabulary: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Lines of name<TAB>row, so that requests can give fields and values."),
    ] = None,
    link: Annotated[
        Literal["logistic", "probit"] | None,
        typer.Option(
            metavar="LINK", rich_help_panel=_LIBFM, help="Needed for libFM: logistic (sgd, sgda) or probit (als)."
        ),
    ] = None,
    normalize: Annotated[
        bool | None,
        typer.Option(
            "--normalize/--no-normalize",
            rich_help_panel=_LIBFM,
            help="Needed for xLearn, which normalises unless told not to.",
        ),
    ] = None,
    field_sizes: Annotated[
        str | None,
        typer.Option(
            metavar="90,70,…", rich_help_panel=_PYTORCH, help="Needed for torchfm: the model's field_dims, in order."
        ),
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option(
            "--kind",
            metavar="KIND",
            rich_help_panel=_PYTORCH,
            help="torchfm's fm, deepfm, wd, fnn, nfm, dcn or ffm; DeepCTR's deepfm, wd or dcn.",
        ),
    ] = None,
    fields: Annotated[
        str,
        typer.Option(
            metavar="A,B,…",
            help="In the trainer's order: DeepCTR's one-valued fields, torchfm's names, or those of an FFM. "
            "With --hash, the categories. For Spark, COLUMN=FIELD where requests have another name.",
        ),
    ] = "",
    pool: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=mean|sum",
            rich_help_panel=_PYTORCH,
            help="One of DeepCTR's lists. Give each, in the model's order.",
        ),
    ] = None,
    numeric: Annotated[
        str,
        typer.Option(
            metavar="A,B,…", help="DeepCTR's dense numbers, in the model's order, or a hashed model's numbers."
        ),
    ] = "",
    linear_numeric: Annotated[
        str,
        typer.Option(
            metavar="A,B,…",
            rich_help_panel=_PYTORCH,
            help="DeepCTR's dense numbers in the linear part's order, if that differs.",
        ),
    ] = "",
    scale: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=CENTER,SCALE",
            rich_help_panel=_PYTORCH,
            help="Needed for each number that FuxiCTR normalises.",
        ),
    ] = None,
    hasher: Annotated[
        str | None,
        typer.Option(
            "--hash",
            metavar="sklearn",
            rich_help_panel=_HASHED,
            help="The npz's features came from scikit-learn's FeatureHasher.",
        ),
    ] = None,
    alternate_sign: Annotated[
        bool | None,
        typer.Option(
            "--alternate-sign/--no-alternate-sign",
            rich_help_panel=_HASHED,
            help="Needed with --hash: that setting of the hasher.",
        ),
    ] = None,
    double: Annotated[
        str,
        typer.Option(
            metavar="A,B,…", rich_help_panel=_HASHED, help="A hashed model's categories that held floats, such as 2.0."
        ),
    ] = "",
    negative_rate: Annotated[
        float,
        typer.Option(metavar="R", help="The share of non-clicks that training kept. Scores are corrected for it."),
    ] = 1.0,
    check: Annotated[
        tuple[Path, Path] | None,
        typer.Option(
            metavar="ROWS PREDICTIONS", help="Replay the trainer's own input and output. A mismatch writes no model."
        ),
    ] = None,
) -> None:
    """Turn another trainer's model into a model file."""
    format_name = format_name.lower()
    if format_name == "spark":
        require_train_extra("Importing from Spark")
    sizes = None if field_sizes is None else _sizes(field_sizes)
    check_output(output, "-o", *[source for source in (path, vocabulary, *(check or ())) if source])

    from fmserve.importers.convert import import_model
    from fmserve.importers.options import ImportOptions

    options = ImportOptions(
        vocabulary,
        link,
        normalize,
        sizes,
        negative_rate,
        check,
        kind and kind.lower(),
        column_names(fields),
        pool or (),
        column_names(numeric),
        column_names(linear_numeric),
        scale or (),
        hasher and hasher.lower(),
        alternate_sign,
        column_names(double),
    )
    imported = import_model(format_name, path, options, lambda title: progress_bar(f"{title:<19}"))
    imported.model.save(output)
    _report(imported, output)


def _sizes(text: str) -> list[int]:
    words = text.strip("[]() ").replace(",", " ").split()
    if not words or not all(re.fullmatch("[1-9][0-9]{0,9}", word) for word in words):
        raise InputError(f"--field-sizes takes whole numbers above 0, as in 90,70,50, not {text!r}")
    return [int(word) for word in words]


def _report(imported: "Imported", output: Path) -> None:
    model, comparison, notes = imported
    rows, k = model.row_count, model.factors
    normalised = ", normalised rows" if model.normalize else ""
    say(f"Wrote {output}, version {model.version}: {rows:,} features, k = {k}, {model.link} link{normalised}.")
    if not model.family.is_trainable:  # The kind that fmserve itself trains needs no introduction.
        say(f"It is a {model.family.title}.")
    if model.has_vocabulary:
        count = len(model.vocabulary.fields)
        shown = ", ".join(repr(field.name) for field in model.fields(8)) + (", …" if count > 8 else "")
        say(f"Requests give its {count:,} field(s) by name: {shown}.")
    else:
        say(f"It has no vocabulary, so requests give {entry_form(model)}.")
    if model.negative_rate == 1:
        say("Negative rate 1: training is assumed to have kept every non-click. If it did not, give --negative-rate.")
    else:
        say(f"Negative rate {model.negative_rate}: scores are corrected for the non-clicks that training left out.")
    if comparison:
        say(f"All {comparison.rows:,} rows match the trainer, within {comparison.largest_difference:.1e}.")
    for note in notes:
        say(note)
