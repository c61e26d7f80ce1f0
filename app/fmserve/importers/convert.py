"""From a trainer's file, and what the user says of it, to a model. Nothing that changes a score is guessed."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fmserve.errors import InputError, faults_in, listed, quote
from fmserve.features.vocabulary import NO_VOCABULARY, Vocabulary
from fmserve.files import Progress, Stage, opened, unwatched
from fmserve.importers import trainer_rows, vocabulary_file
from fmserve.importers.file_signatures import expect_format
from fmserve.importers.id_fields import expect_same_fields, vocabulary_of_ids
from fmserve.importers.id_rows import IdRows
from fmserve.importers.importer import FORMATS, Importer, load_importer
from fmserve.importers.options import ImportOptions
from fmserve.importers.replay import Comparison, replay
from fmserve.importers.trainers import npz
from fmserve.importers.weights import NEEDS_LINK, ImportedWeights
from fmserve.models.link import LinkName
from fmserve.models.model import Model
from fmserve.models.network.builder import network_model

_NOT_FORMATS = {
    "myfm": npz.MYFM,
    "fastfm": "use `fmserve import npz`, after numpy.savez(path, w0_=fm.w0_, w_=fm.w_, V_=fm.V_)",
}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_NEEDS_NORMALIZE = (
    "an xLearn file does not record whether rows were normalised. "
    "Give --no-normalize if it was trained with `--no-norm`, or else --normalize"
)
_NEEDS_KIND = (
    "DeepFM and Wide&Deep have the same keys, so the file does not record which it is. "
    "Give --kind deepfm, or --kind wd for a model without the FM's pairs"
)


class Imported(NamedTuple):
    model: Model
    comparison: Comparison | None
    notes: list[str]


class _Setting(NamedTuple):
    link: LinkName
    normalize: bool
    has_pairs: bool  # Of a network.


class _Naming(NamedTuple):
    vocabulary: Vocabulary
    field_numbers: Sequence[int]  # Of a field-aware model: for each field of the vocabulary.


class _Job(NamedTuple):
    importer: Importer
    weights: ImportedWeights
    naming: _Naming  # That of the model to be written.
    options: ImportOptions
    stage: Stage


def import_model(
    format_name: str, path: Path, options: ImportOptions, stage: Stage = lambda title: nullcontext(unwatched)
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
    importer = load_importer(format_name)
    names_rows = importer.vocabulary_names == "rows"
    given = vocabulary_file.read(options.vocabulary, stage) if options.vocabulary and names_rows else None
    with stage("Reading the weights") as progress:
        weights = _read(importer, format_name, path, options, progress)
    if options.vocabulary and importer.vocabulary_names == "ids":
        given = vocabulary_file.read_ids(options.vocabulary, weights.id_fields, stage)
    naming = _users_naming(weights, given, options) if given else _trainers_naming(weights)

    setting, comparison = _settle(_Job(importer, weights, naming, options, stage))
    with stage("Building the model") as progress:
        model = _build(weights, naming, setting, options.negative_rate)
        progress(1, 1)
    notes = list(_notes(importer, weights, options))
    if given and given.unnamed_fields:
        notes.append(f"The vocabulary names no value of {listed(given.unnamed_fields)}, so requests give their ids.")
    return Imported(model, comparison, notes)


def _read(
    importer: Importer, format_name: str, path: Path, options: ImportOptions, progress: Progress
) -> ImportedWeights:
    if path.is_dir():
        if importer.read_folder is None:
            raise InputError(f"{path}: expected a file, found a folder. Only spark and fuxictr take a folder")
        return importer.read_folder(path, options, progress)
    with opened(path, progress) as stream:
        expect_format(stream, format_name)
        if importer.read_file is None:
            raise InputError(f"expected the folder that holds {importer.folder_holds}, found a file")
        return importer.read_file(stream, options)


def _trainers_naming(weights: ImportedWeights) -> _Naming:
    if weights.id_fields:
        return _Naming(vocabulary_of_ids(weights.id_fields), range(len(weights.id_fields)))
    return _Naming(weights.vocabulary or NO_VOCABULARY, ())


def _users_naming(weights: ImportedWeights, given: vocabulary_file.VocabularyFile, options: ImportOptions) -> _Naming:
    vocabulary = given.fitted(len(weights.w))
    if not weights.network and not weights.is_field_aware:
        return _Naming(vocabulary, ())
    if not weights.id_fields:
        return _Naming(vocabulary, _field_numbers(vocabulary, options.fields, weights.V.shape[1]))
    with faults_in(given.path):
        expect_same_fields(vocabulary, weights.id_fields)
    return _Naming(vocabulary, range(len(weights.id_fields)))


def _field_numbers(vocabulary: Vocabulary, fields: Sequence[str], count: int) -> list[int]:
    """Each of `fields` is NAME=NUMBER, or a name whose number is its place in the list."""
    numbers: dict[str, int] = {}
    for place, field in enumerate(fields):
        name, _, number = field.partition("=")
        number = number or str(place)
        if name in numbers or not (number.isdecimal() and len(number) < 10 and int(number) < count):
            raise InputError(f"--fields must give {quote(name)} one number, from 0 to {count - 1}")
        numbers[name] = int(number)
    known = [vocabulary.field_name(field) for field in range(len(vocabulary.fields))]
    if unnumbered := [name for name in known if name not in numbers]:
        raise InputError(
            f"a field-aware file does not record which number each field had in training, and {listed(unnumbered)} "
            "need one. Give --fields A,B,… in the order of their numbers from 0, or as A=0,B=3"
        )
    return [numbers[name] for name in known]


def _settle(job: _Job) -> tuple[_Setting, Comparison | None]:
    """The setting as the file and the user give it, checked if there are rows to check."""
    weights, options = job.weights, job.options
    if weights.link_is_fixed and options.link not in (None, weights.link):
        raise InputError(
            f"{weights.trainer} always predicts with the {weights.link} link, "
            f"so --link {options.link} would change every score. Leave it out"
        )
    if weights.records_normalize and options.normalize not in (None, weights.normalize):
        trained = "with" if weights.normalize else "without"
        raise InputError(f"this file records that it was trained {trained} normalisation. Leave the option out")
    link = options.link or weights.link
    normalize = options.normalize if weights.normalize is None else weights.normalize
    if link is None or normalize is None or (weights.may_have_pairs and not options.kind):
        missing = NEEDS_LINK if link is None else _NEEDS_NORMALIZE if normalize is None else _NEEDS_KIND
        matching = options.check and _matching_option(job, None)
        raise InputError(f"{missing}. The checked rows match with {matching}" if matching else missing)

    setting = _Setting(link, normalize, options.kind == "deepfm")
    if not options.check:
        if weights.needs_check:
            raise InputError(f"this file cannot show that it is whole, so give --check. {weights.caveat}")
        return setting, None
    comparison = _compare(job, setting)
    if comparison.mismatches:
        if matching := _matching_option(job, setting):
            advice = f"They all match with {matching}."
        else:
            doubt = f" Check {job.importer.what_to_check}." if weights.id_fields or weights.takes_raw_rows else ""
            advice = (
                f"{weights.caveat} No other setting matches.{doubt} "
                "The predictions must be this very model's, for these rows, with no negative-rate correction."
            )
        raise InputError(
            f"{comparison.mismatches:,} of {comparison.rows:,} rows in {options.check[0]} do not match the trainer's "
            f"predictions, so no model was written. At worst, {comparison.worst}. {advice.strip()}"
        )
    return setting, comparison


def _matching_option(job: _Job, tried: _Setting | None) -> str | None:
    weights, plain, choices = job.weights, _Setting("logistic", False, False), {}
    if weights.normalize is None:
        choices = {"--normalize": plain._replace(normalize=True), "--no-normalize": plain}
    elif not weights.link_is_fixed:
        choices = {"--link logistic": plain, "--link probit": plain._replace(link="probit")}
    elif weights.may_have_pairs:
        choices = {"--kind deepfm": plain._replace(has_pairs=True), "--kind wd": plain}
    matching = [
        option for option, setting in choices.items() if setting != tried and not _compare(job, setting).mismatches
    ]
    return matching[0] if len(matching) == 1 else None


def _compare(job: _Job, setting: _Setting) -> Comparison:
    """Scores are not corrected for the negative rate. Only raw rows go through the user's names."""
    weights, check = job.weights, job.options.check
    assert check
    naming, parse = _trainers_naming(weights), trainer_rows.libffm if weights.is_field_aware else weights.parse_row
    if weights.takes_raw_rows or (len(job.naming.vocabulary.fields) and _JSON_SUFFIXES & set(check[0].suffixes)):
        naming, parse = job.naming, trainer_rows.raw
    elif weights.id_fields:
        parse = IdRows(weights.id_fields, needs_names=job.importer.rows_need_header).parse
    with job.stage("Replaying the rows") as progress:
        return replay(_build(weights, naming, setting, 1.0), *check, parse, progress)


def _build(weights: ImportedWeights, naming: _Naming, setting: _Setting, negative_rate: float) -> Model:
    about = {"imported_from": weights.trainer}
    if weights.network:
        network = weights.network._replace(has_pairs=setting.has_pairs) if weights.may_have_pairs else weights.network
        return network_model(Model, network, naming.vocabulary, negative_rate, about)
    return Model.of_family(
        "ffm" if weights.is_field_aware else "hashed" if naming.vocabulary.is_hashed else "fm",
        float(weights.w0),
        {"w": weights.w, "V": weights.V, "field_numbers": np.array(naming.field_numbers)},
        naming.vocabulary,
        link=setting.link,
        normalize=setting.normalize,
        negative_rate=float(negative_rate),
        about=about,
    )


def _notes(importer: Importer, weights: ImportedWeights, options: ImportOptions) -> Iterator[str]:
    is_hashed = weights.vocabulary is not None and weights.vocabulary.is_hashed
    hashes_as_told = is_hashed and weights.trainer != "Spark"
    takes_fields = weights.id_fields or is_hashed or (weights.is_field_aware and options.vocabulary)
    trainers_options = {
        "--field-sizes": options.field_sizes,
        "--pool": options.pools,
        "--numeric": options.numeric and not is_hashed,
        "--scale": options.scales,
        "--linear-numeric": options.linear_numeric,
    }
    for option, is_idle in {
        "--normalize": options.normalize and weights.normalize is False,
        "--kind": options.kind and not weights.id_fields,
        "--fields": options.fields and not takes_fields,
        "--hash": options.hasher and not hashes_as_told,
        "--alternate-sign": options.alternate_sign is not None and not hashes_as_told,
        "--double": options.doubles and not is_hashed,
        **{option: given and option not in importer.own_options for option, given in trainers_options.items()},
    }.items():
        if is_idle:
            yield f"{option} has no effect on this {weights.trainer} model."
    if options.vocabulary and weights.vocabulary:
        yield f"--vocabulary has no effect: {weights.trainer}'s file names its features."
    if weights.caveat and not options.check:
        yield f"{weights.caveat} --check can tell."
    elif weights.caveat and weights.network:
        yield weights.caveat
    yield from weights.notes
    if weights.network and weights.id_fields:
        yield (
            "A missing or unseen value gets a vector of zeros, which the network never met in training, "
            "unless --vocabulary names a row for it: `field=` or `field=(rare)`."
        )
