"""`evaluate`."""

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fmserve.cli.arguments import (
    ColumnsOption,
    ImpressionsOption,
    LabelOption,
    LogsArgument,
    ModelArgument,
    NameOption,
    WeightOption,
    check_output,
    split_columns,
)
from fmserve.cli.score import keep_freed_memory
from fmserve.cli.terminal import aligned, progress_bar, say
from fmserve.extras import require_train_extra
from fmserve.store import DEFAULT_NAME

if TYPE_CHECKING:
    from fmserve.evaluation.figures import Figures

_MOST_GROUPS_SHOWN = 50


def evaluate(
    model: ModelArgument,
    logs: LogsArgument,
    label: LabelOption = None,
    by: Annotated[
        str | None, typer.Option(metavar="COL", help="Also measure each value of this column, worst calibration first.")
    ] = None,
    weight: WeightOption = None,
    impressions: ImpressionsOption = None,
    columns: ColumnsOption = None,
    negative_rate: Annotated[
        float, typer.Option(metavar="R", help="The share of non-clicks that this log kept, whatever the model's rate.")
    ] = 1.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw calibration and ROC, as .png, .svg or .pdf.")
    ] = None,
    name: NameOption = DEFAULT_NAME,
) -> None:
    """Measure a model on a click log: AUC, log loss, calibration and unseen values."""
    require_train_extra("Evaluating")
    keep_freed_memory()

    from fmserve.evaluation.figures import evaluate_log
    from fmserve.evaluation.log_scorer import open_log
    from fmserve.registry.publishing import load_model

    loaded = load_model(model, name)
    table = open_log(logs, split_columns(columns), loaded)
    if plot:
        from fmserve.evaluation.plot import plot_format, save_plot

        plot_format(plot)
        check_output(plot, "--plot", *table.files, *filter(Path.exists, [Path(model)]))
    with progress_bar("Scoring") as progress:
        result = evaluate_log(
            loaded,
            table,
            label=label,
            weight=weight,
            impressions=impressions,
            negative_rate=negative_rate,
            by=by,
            progress=progress,
        )
    for remark in result.remarks:
        say(remark)
    if as_json:
        print(json.dumps(result.as_dict()))
    else:
        _print_figures(result.figures, result.scorer.unseen())
        if by is not None and result.groups is not None:
            _print_groups(by, result.groups)
    if plot:
        save_plot(plot, result.p, result.outcomes, f"Model {loaded.version} on {len(result.p):,} rows")
        say(f"Wrote {plot}.")


def _print_figures(figures: "Figures", unseen: dict[str, int]) -> None:
    def show(figure: float | None) -> str:
        return "undefined: it needs both clicks and non-clicks" if figure is None else f"{figure:.4f}"

    rates = f"{figures.predicted_rate:.2%} against {figures.observed_rate:.2%}"
    counted = f"{figures.impressions:,} impressions and " if figures.impressions != figures.rows else ""
    rows = {
        "rows": f"{figures.rows:,}, with {counted}{figures.clicks:,} clicks",
        "AUC": show(figures.auc),
        "log loss": show(figures.log_loss),
        "normalised entropy": show(figures.normalized_entropy),
        "predicted / observed": f"{show(figures.predicted_over_observed)} ({rates})",
    }
    print(*aligned(rows), sep="\n")
    worst_first = sorted(filter(unseen.__getitem__, unseen), key=unseen.__getitem__, reverse=True)
    if unseen:
        print("\nUnseen values:" if worst_first else "\nNo unseen values.")
    for line in aligned({field: f"{unseen[field]:>9,}  {unseen[field] / figures.rows:6.1%}" for field in worst_first}):
        print(f"  {line}")


def _print_groups(column: str, groups: dict[str, "Figures"]) -> None:
    from fmserve.evaluation.figures import has_enough_clicks

    def show(figure: float | None) -> str:
        return "-" if figure is None else f"{figure:.4f}"

    layout = "{:>11}  {:>9}  {:>6}  {:>8}  {:>8}  {:>9}  {:>8}  {:>7}{}".format
    rows = {column: layout("impressions", "clicks", "AUC", "log loss", "entropy", "predicted", "observed", "ratio", "")}
    for value, own in islice(groups.items(), _MOST_GROUPS_SHOWN):
        rows[json.dumps(value, ensure_ascii=False)] = layout(
            f"{own.impressions:,}",
            f"{own.clicks:,}",
            *map(show, (own.auc, own.log_loss, own.normalized_entropy)),
            f"{own.predicted_rate:.2%}",
            f"{own.observed_rate:.2%}",
            show(own.predicted_over_observed),
            "" if has_enough_clicks(own) else "  too few clicks to tell",
        )
    print("", *aligned(rows), sep="\n")
    if len(groups) > _MOST_GROUPS_SHOWN:
        print(f"and {len(groups) - _MOST_GROUPS_SHOWN:,} more, which --json lists")
