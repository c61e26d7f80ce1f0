"""`inspect` and `export`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from fmserve.cli.arguments import ModelArgument, NameOption
from fmserve.cli.terminal import progress_bar, say
from fmserve.store import DEFAULT_NAME

if TYPE_CHECKING:
    from fmserve.models.model import Model

_MOST_FIELDS = 200


def inspect(source: ModelArgument, name: NameOption = DEFAULT_NAME) -> None:
    """Check a model and describe it."""
    import numpy as np

    from fmserve.features.vocabulary import MISSING_ROW
    from fmserve.registry.publishing import load_model

    model = load_model(source, name)
    vocabulary = model.vocabulary
    keys = vocabulary.values.stored_keys()
    is_category = keys.numbers != vocabulary.fields[keys.groups, MISSING_ROW]
    # A value's other spellings share its row.
    fields_and_rows = np.unique((keys.groups.astype(np.int64) << 32 | keys.numbers)[is_category])
    values = np.bincount(fields_and_rows >> 32, minlength=len(vocabulary.fields))
    facts = {
        "version": model.version,
        "size": decimal(len(model.container.mapping or b"")),
        "family": model.family.title,
        "rows": f"{model.row_count:,}",
        "factors": model.factors,
        "w0": f"{model.w0:.6g}",
        "link": model.link,
        "normalisation": "by the row's length" if model.normalize else "none",
        "negative rate": f"{model.negative_rate:g}",
        "about": _plain(json.dumps(model.about, ensure_ascii=False)),
        "fields": f"{len(vocabulary.fields):,}" if model.has_vocabulary else f"none: it takes {entry_form(model)}",
    }
    for title, fact in facts.items():
        print(f"{title:<15} {fact}")
    for index, field in enumerate(model.fields(_MOST_FIELDS)):
        categories = "hashed categories" if vocabulary.is_hashed else f"{values[index]:,} categories"
        held = categories if field.kind == "category" else field.kind
        others = [name.removeprefix(field.name) for name, _ in vocabulary.other_rows(index)]
        extras = [word for word, name in (("missing", "="), ("rare", "=(rare)")) if name in others]
        print(f"  {_plain(field.name):<24} {held}" + "".join(f", a row for {extra} values" for extra in extras))
    if len(vocabulary.fields) > _MOST_FIELDS:
        print(f"  and {len(vocabulary.fields) - _MOST_FIELDS:,} more")


def export(
    source: ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")],
    name: NameOption = DEFAULT_NAME,
) -> None:
    """Write every feature's name and vector, as npz and as the TSV pair for TensorBoard's projector."""
    from fmserve.models.export import export_embeddings
    from fmserve.registry.publishing import load_model

    model = load_model(source, name)
    with progress_bar("Exporting") as progress:
        count = export_embeddings(model, output, progress)
    say(f"Wrote {count:,} vectors to embeddings.npz, vectors.tsv and metadata.tsv in {output}.")


def entry_form(model: "Model") -> str:
    """How a request gives the entries of a model that has no vocabulary."""
    return "[field, row, x] triples" if model.family.numbered_fields else "[row, x] pairs"


def _plain(text: str) -> str:
    return text if text.isprintable() else repr(text)
