"""From a trainer's file, and what the user says of it, to a model. Nothing that changes a score is guessed."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fmserve.errors import InputError, quote
from fmserve.features.vocabulary import Vocabulary
from fmserve.files import Progress, Stage, opened, unwatched
from fmserve.importers import alphafm, libfm, names, npz, rows, torchfm, xlearn
from fmserve.importers.recognise import expect_format
from fmserve.importers.replay import Comparison, replay
from fmserve.importers.weights import FIELD_AWARE, ImportedWeights
from fmserve.models.link import LinkName
from fmserve.models.model import Model

_FILE_READERS = {
    "libfm": libfm.read,
    "xlearn": xlearn.read,
    "alphafm": alphafm.read,
    "torchfm": torchfm.read,
    "npz": npz.read,
}
FORMATS = (*_FILE_READERS, "spark")
_NOT_FORMATS = {
    "libffm": f"a libffm file {FIELD_AWARE}",
    "myfm": npz.MYFM,
    "fastfm": "use `fmserve import npz`, after numpy.savez(path, w0_=fm.w0_, w_=fm.w_, V_=fm.V_)",
}
_ROW_PARSERS: dict[str, rows.RowParser] = {
    "alphaFM": rows.named,
    "Spark": rows.libsvm_from_one,
    "fastFM": rows.libsvm_summed,
}
_NEEDS_LINK = (
    "a libFM file does not record its link. "
    "Give --link logistic if it was trained with `-method sgd` or `sgda`, or --link probit for `-method als`"
)
_NEEDS_NORMALIZE = (
    "an xLearn file does not record whether rows were normalised. "
    "Give --no-normalize if it was trained with `--no-norm`, or else --normalize"
)
_NEEDS_FIELD_SIZES = (
    "a torchfm file does not record its fields. Give the model's field_dims in order, as in --field-sizes 90,70,50"
)


@dataclass(frozen=True)
class Options:
    vocabulary: Path | None = None
    link: LinkName | None = None
    normalize: bool | None = None
    field_sizes: Sequence[int] | None = None
    negative_rate: float = 1.0
    check: tuple[Path, Path] | None = None


class Imported(NamedTuple):
    model: Model
    comparison: Comparison | None
    notes: list[str]


class _Setting(NamedTuple):
    link: LinkName
    normalize: bool


def import_model(
    format_name: str, path: Path, options: Options, stage: Stage = lambda title: nullcontext(unwatched)
) -> Imported:
    """Raises, and so yields no model, unless every row of `options.check` matches."""
    if format_name not in FORMATS:
        unknown = f"there is no format {quote(format_name)}. The formats are {', '.join(FORMATS)}"
        raise InputError(_NOT_FORMATS.get(format_name, unknown))
    if not 0 < options.negative_rate <= 1:
        raise InputError(
            "--negative-rate is the share of non-clicks that training kept, above 0 and at most 1, "
            f"not {options.negative_rate:g}"
        )
    # Names come first, so that the scratch memory for indexing them is free again before the weights arrive.
    given = names.read(options.vocabulary, stage) if options.vocabulary and format_name != "alphafm" else None
    with stage("Reading the weights") as progress:
        weights = _read(format_name, path, options, progress)
    vocabulary = given.fitted(len(weights.w)) if given else weights.vocabulary
    if weights.trainer == "torchfm":
        sizes = _field_sizes(options.field_sizes, len(weights.w))
        vocabulary = vocabulary or torchfm.fields(sizes)

    setting, comparison = _settle(weights, options, stage)
    with stage("Building the model") as progress:
        model = _build(weights, vocabulary, setting, options.negative_rate)
        progress(1, 1)
    return Imported(model, comparison, list(_notes(weights, options)))


def _read(format_name: str, path: Path, options: Options, progress: Progress) -> ImportedWeights:
    if path.is_dir():
        if format_name != "spark":
            raise InputError(f"{path}: expected a file, found a folder. Only `fmserve import spark` takes a folder")
        from fmserve.importers import spark  # needs the `train` extra

        return spark.read(path, progress)
    with opened(path, progress) as stream:
        expect_format(stream, format_name)
        if format_name == "spark":
            raise InputError("expected the folder that Spark's `model.save` wrote, found a file")
        if format_name == "libfm" and not (options.link or options.check):  # known before a long read
            raise InputError(_NEEDS_LINK)
        return _FILE_READERS[format_name](stream)


def _field_sizes(sizes: Sequence[int] | None, row_count: int) -> Sequence[int]:
    if not sizes:
        raise InputError(f"{_NEEDS_FIELD_SIZES}. They add up to {row_count:,}")
    if sum(sizes) != row_count:
        raise InputError(f"--field-sizes adds up to {sum(sizes):,}, but the model has {row_count:,} rows")
    return sizes


def _settle(weights: ImportedWeights, options: Options, stage: Stage) -> tuple[_Setting, Comparison | None]:
    """The link and the normalisation, as the file and the user give them, checked if there are rows to check."""
    if weights.link_is_fixed and options.link not in (None, weights.link):
        raise InputError(
            f"{weights.trainer} always predicts with the {weights.link} link, "
            f"so --link {options.link} would change every score. Leave it out"
        )
    link = options.link or weights.link
    normalize = options.normalize if weights.may_normalize else False
    if link is None or normalize is None:
        missing = _NEEDS_LINK if link is None else _NEEDS_NORMALIZE
        matching = options.check and _matching_option(weights, options, None, stage)
        raise InputError(f"{missing}. The checked rows match with {matching}" if matching else missing)

    setting = _Setting(link, normalize)
    if not options.check:
        return setting, None
    comparison = _compare(weights, options, setting, stage)
    if comparison.mismatches:
        if matching := _matching_option(weights, options, setting, stage):
            advice = f"They all match with {matching}."
        else:
            order = " Check the order of --field-sizes." if weights.trainer == "torchfm" else ""
            advice = (
                f"{weights.caveat} No other setting matches.{order} "
                "The predictions must be this very model's, for these rows, with no negative-rate correction."
            )
        raise InputError(
            f"{comparison.mismatches:,} of {comparison.rows:,} rows in {options.check[0]} do not match the trainer's "
            f"predictions, so no model was written. At worst, {comparison.worst}. {advice.strip()}"
        )
    return setting, comparison


def _matching_option(weights: ImportedWeights, options: Options, tried: _Setting | None, stage: Stage) -> str | None:
    choices = {}
    if weights.may_normalize:
        choices = {"--normalize": _Setting("logistic", True), "--no-normalize": _Setting("logistic", False)}
    elif not weights.link_is_fixed:
        choices = {"--link logistic": _Setting("logistic", False), "--link probit": _Setting("probit", False)}
    matching = [
        option
        for option, setting in choices.items()
        if setting != tried and not _compare(weights, options, setting, stage).mismatches
    ]
    return matching[0] if len(matching) == 1 else None


def _compare(weights: ImportedWeights, options: Options, setting: _Setting, stage: Stage) -> Comparison:
    assert options.check
    parse = _ROW_PARSERS.get(weights.trainer, rows.libsvm)
    if weights.trainer == "torchfm" and options.field_sizes:
        parse = rows.field_ids(options.field_sizes)
    with stage("Replaying the rows") as progress:
        # The model as its trainer knew it: without the user's names, and without the correction.
        return replay(_build(weights, weights.vocabulary, setting, 1.0), *options.check, parse, progress)


def _build(weights: ImportedWeights, vocabulary: Vocabulary | None, setting: _Setting, negative_rate: float) -> Model:
    return Model.build(
        weights.w0,
        weights.w,
        weights.V,
        vocabulary,
        link=setting.link,
        normalize=setting.normalize,
        negative_rate=negative_rate,
        about={"imported_from": weights.trainer},
        copy=False,
    )


def _notes(weights: ImportedWeights, options: Options) -> Iterator[str]:
    if options.normalize and not weights.may_normalize:
        yield "--normalize has no effect: only xLearn's FM normalises its rows."
    if options.field_sizes and weights.trainer != "torchfm":
        yield "--field-sizes has no effect: only torchfm's models need it."
    if options.vocabulary and weights.vocabulary:
        yield f"--vocabulary has no effect: {weights.trainer}'s file names its features."
    if weights.trainer == "Spark" and not options.vocabulary:
        yield "Rows count from 0: index i of a Spark libsvm file is row i − 1 in a request."
    if weights.caveat and not options.check:
        yield f"{weights.caveat} --check can tell."
