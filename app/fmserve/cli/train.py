"""`train`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fmserve.cli.arguments import (
    AcceptShiftOption,
    ColumnsOption,
    ImpressionsOption,
    LabelOption,
    LogsArgument,
    MaxShiftOption,
    NameOption,
    WeightOption,
    check_output,
    split_columns,
    split_names,
)
from fmserve.cli.terminal import aligned, progress_bar, say
from fmserve.errors import quote
from fmserve.extras import require_train_extra
from fmserve.store import DEFAULT_NAME
from fmserve.training.checks.shifts import DEFAULT_MAX_SHIFT

if TYPE_CHECKING:
    from fmserve.training.prepared_log import PreparedLog
    from fmserve.training.trainer import Trained

_LEAST_EFFECT, _MOST_EFFECTS = 1.02, 8


def train(
    logs: LogsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    label: LabelOption = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns to leave out, or patterns such as 'post_*'.")
    ] = None,
    numeric: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Columns of numbers, or patterns. All others are categories."),
    ] = None,
    lists: Annotated[
        list[str] | None,
        typer.Option("--list", metavar="COL[:SEP]", help="A column with several values in a cell, between | or SEP."),
    ] = None,
    trust: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Columns to learn from even if they look like a leak, a time or a weight."),
    ] = None,
    weight: WeightOption = None,
    impressions: ImpressionsOption = None,
    columns: ColumnsOption = None,
    factors: Annotated[
        int | None,
        typer.Option(
            min=0, max=256, metavar="K", show_default="8", help="Factors a feature. 0 is logistic regression."
        ),
    ] = None,
    negative_rate: Annotated[
        float | None,
        typer.Option(
            metavar="R",
            show_default="1",
            help="The share of non-clicks that the log kept. Scores are corrected for it.",
        ),
    ] = None,
    init: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A model file or a store to go on from, with its weights and its options."),
    ] = None,
    name: NameOption = DEFAULT_NAME,
    max_shift: MaxShiftOption = DEFAULT_MAX_SHIFT,
    accept_shift: AcceptShiftOption = False,
) -> None:
    """Fit a model to a click log. It chooses its own regularisation, on the log's last rows."""
    require_train_extra("Training")
    check_output(output, "-o")

    from fmserve.registry.publishing import load_model
    from fmserve.training.options import TrainOptions
    from fmserve.training.prepared_log import prepare_log

    options = TrainOptions(
        label=label,
        ignore=split_names(ignore),
        numeric=split_names(numeric),
        lists=lists or (),
        trust=split_names(trust),
        weight=weight,
        impressions=impressions,
        columns=split_columns(columns),
        factors=factors,
        negative_rate=negative_rate,
        max_shift=max_shift,
        accept_shift=accept_shift,
    )
    previous = None if init is None else load_model(init, name)
    with progress_bar("Reading ") as progress:
        prepared = prepare_log(
            logs, options, previous, progress, lambda table: check_output(output, "-o", *table.files)
        )
    _say_what_was_read(prepared)
    with progress_bar("Training") as progress:
        trained = prepared.train(progress)
    model = trained.model
    model.save(output)
    if model is previous:
        say(f"Wrote {output}, which is that model unchanged: too few rows are new to learn from.")
        return

    say(f"Wrote {output}, version {model.version}: {model.row_count:,} features, k = {model.factors}.")
    rate = f"Negative rate {model.negative_rate:g}" + (", as before" if previous and negative_rate is None else "")
    if model.negative_rate == 1:
        say(f"{rate}: the log is assumed to have kept every non-click. If it did not, give --negative-rate.")
    else:
        say(f"{rate}: scores are corrected for it, but the figures below are the log's own.")
    if trained.relearnt:
        say("The rows that it had learnt were fitted again.")
    _say_effects(trained.effects)
    say(f"Held out while choosing settings: {prepared.dataset.split.description}.")
    say_quality(trained)


def _say_what_was_read(prepared: "PreparedLog") -> None:
    outcomes, plan = prepared.dataset.outcomes, prepared.plan
    rows, impressions = len(outcomes.clicks), outcomes.impressions.sum()
    counted = f" that count {impressions:,.0f} impressions" if impressions != rows else ""
    share = f"{outcomes.click_rate():.2%}" + " by weight" * bool((outcomes.weights != 1).any())
    say(f"{rows:,} rows{counted}, of which {outcomes.clicks.sum():,.0f} ({share}) are clicks by column {plan.label!r}.")
    if prepared.previous:
        seen = f"{prepared.is_learnt.sum():,}" if prepared.is_learnt.any() else "none"
        say(f"Going on from model {prepared.previous.model.version}, which has learnt {seen} of them.")
    if prepared.correction:
        say("It is kept as it is, with a bias and a weight for each value on top. No other column becomes a field.")
    for line in aligned(prepared.changes if prepared.previous else prepared.summaries):
        say(f"  {line}")
    for note in prepared.notes:
        say(note)


def _say_effects(effects: Mapping[str, float]) -> None:
    largest = sorted((name for name in effects if effects[name] >= _LEAST_EFFECT), key=lambda name: -effects[name])
    if shown := ", ".join(f"{quote(name)} ×{effects[name]:.2f}" for name in largest[:_MOST_EFFECTS]):
        say(f"The fields that matter most, and how far each typically moves the odds of a click: {shown}.")


def say_quality(trained: "Trained") -> None:
    if trained.previous:
        rows = {"new model": trained.chosen, "previous model": trained.previous}
    else:
        named = (("factorization machine", trained.factorized), ("logistic regression", trained.linear))
        rows = {name: quality for name, quality in named if quality}
    say(f"  {'':<21}  AUC     log loss  predicted / observed")
    for name, quality in rows.items():
        say(f"  {name:<21}  {quality.auc:.4f}  {quality.log_loss:<8.4f}  {quality.predicted_over_observed:.3f}")
    if trained.factorized and not trained.model.factors:
        say("Interactions add nothing on this log, so the model has no factors. Each warm start will try them again.")
    elif trained.factorized and not trained.factors_pay:
        say("Interactions do not clearly pay on this log. They may on a longer one.")
