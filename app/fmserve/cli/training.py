"""`train`, `evaluate` and `score`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fmserve.cli.arguments import (
    ColumnsOption,
    LabelOption,
    LogArgument,
    ModelArgument,
    check_output,
    split_columns,
    split_names,
)
from fmserve.cli.terminal import progress_bar, require_train_extra, say
from fmserve.errors import InputError

if TYPE_CHECKING:
    from fmserve.training.evaluation import Figures
    from fmserve.training.trainer import Trained


def train(
    log: LogArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    label: LabelOption = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Columns to leave out.")] = None,
    numeric: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns of numbers. All others are categories.")
    ] = None,
    columns: ColumnsOption = None,
    factors: Annotated[
        int, typer.Option(min=0, max=256, metavar="K", help="Factors a feature. 0 is logistic regression.")
    ] = 8,
    negative_rate: Annotated[
        float, typer.Option(metavar="R", help="The share of non-clicks that the log kept. Scores are corrected for it.")
    ] = 1.0,
) -> None:
    """Fit a model to a click log. It chooses its own regularisation, on the log's last rows."""
    require_train_extra("Training")
    _check_rate(negative_rate)
    check_output(output, "-o", log)

    from fmserve.tables import open_table
    from fmserve.tables.labels import find_label
    from fmserve.training import trainer
    from fmserve.training.reading import read_dataset

    table = open_table(log, split_columns(columns))
    label = find_label(table, label)
    with progress_bar("Reading ") as progress:
        dataset = read_dataset(table, label, split_names(ignore), split_names(numeric), progress)
    rows, clicks = len(dataset.rows.clicks), int((dataset.rows.clicks > 0).sum())
    say(f"{rows:,} rows, of which {clicks:,} ({clicks / rows:.2%}) are clicks by column {label!r}.")
    for line in _aligned(dataset.summaries):
        say(f"  {line}")
    about = {"label": label, **({"columns": list(table.columns)} if columns else {})}
    with progress_bar("Training") as progress:
        trained = trainer.train(dataset, factors, progress, about=about, negative_rate=negative_rate)
    trained.model.save(output)

    say(f"Wrote {output}, version {trained.model.version}: {len(trained.model.w):,} rows, k = {factors}.")
    if negative_rate == 1:
        say("Negative rate 1: the log is assumed to have kept every non-click. If it did not, give --negative-rate.")
    else:
        say(f"Negative rate {negative_rate:g}: scores are corrected for it, but the figures below are the log's own.")
    say(f"Held out while choosing settings: {dataset.split.description}.")
    say_quality(trained)


def evaluate(
    model: ModelArgument,
    log: LogArgument,
    label: LabelOption = None,
    columns: ColumnsOption = None,
    negative_rate: Annotated[
        float, typer.Option(metavar="R", help="The share of non-clicks that this log kept, whatever the model's rate.")
    ] = 1.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw calibration and ROC, as .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Measure a model on a click log: AUC, log loss, calibration and unseen values."""
    require_train_extra("Evaluating")
    _check_rate(negative_rate)
    if plot:
        from fmserve.training.plot import plot_format, save_plot

        plot_format(plot)
        check_output(plot, "--plot", *filter(Path.is_file, [Path(model)]), log)

    from fmserve.registry.publishing import load_model
    from fmserve.tables.labels import find_label
    from fmserve.training.evaluation import measure, score_clicks
    from fmserve.training.scoring import LogScorer, open_log, trained_label

    loaded = load_model(model)
    table = open_log(log, split_columns(columns), loaded)
    scorer, label = LogScorer(loaded, table), find_label(table, label, trained_label(loaded))
    with progress_bar("Scoring") as progress:
        clicks, (p,) = score_clicks(table, label, [scorer], progress)
    figures = measure(p, clicks, negative_rate)
    for remark in scorer.remarks():
        say(remark)
    if negative_rate == 1 and loaded.negative_rate < 1:
        say(
            "The log is assumed to have kept every non-click. If it was sampled as the training log was, "
            f"give --negative-rate {loaded.negative_rate:g}."
        )
    if as_json:
        counts = {"unseen": scorer.unseen(), "missing": scorer.missing(), "lacking_fields": scorer.lacking()}
        print(json.dumps({"version": loaded.version, **figures._asdict(), "negative_rate": negative_rate, **counts}))
    else:
        _print_figures(figures, scorer.unseen())
    if plot:
        save_plot(plot, p, clicks, negative_rate, f"Model {loaded.version} on {len(p):,} rows")
        say(f"Wrote {plot}.")


def score(model: ModelArgument, log: LogArgument, label: LabelOption = None, columns: ColumnsOption = None) -> None:
    """Print each row's click probability, one a line, as the server would give it. The log needs no label."""
    require_train_extra("Scoring a log")

    from fmserve.registry.publishing import load_model
    from fmserve.training.scoring import LogScorer, open_log

    loaded = load_model(model)
    table = open_log(log, split_columns(columns), loaded)
    scorer = LogScorer(loaded, table)
    for batch in table.batches():
        print("\n".join(map(repr, scorer.score(batch).tolist())), flush=True)
    for remark in scorer.remarks():
        say(remark)


def say_quality(trained: "Trained") -> None:
    say(f"  {'':<21}  AUC     log loss")
    for name, quality in (("factorization machine", trained.factorized), ("logistic regression", trained.linear)):
        if quality:
            say(f"  {name:<21}  {quality.auc:.4f}  {quality.log_loss:.4f}")
    if trained.factors_dropped:
        say("Interactions did harm on this log, so the model is the logistic regression, with every factor at zero.")
    elif trained.factorized and not trained.factors_pay:
        say("Interactions do not clearly pay on this log. They may on a longer one.")


def _check_rate(rate: float) -> None:
    if not 1e-9 <= rate <= 1:
        raise InputError(f"--negative-rate is a share, above 0 and at most 1, not {rate:g}")


def _aligned(rows: dict[str, str]) -> list[str]:
    names = [name if name.isprintable() else repr(name) for name in rows]
    width = min(max(map(len, names), default=0), 32)
    return [f"{name:<{width}}  {text}" for name, text in zip(names, rows.values(), strict=True)]


def _print_figures(figures: "Figures", unseen: dict[str, int]) -> None:
    def show(figure: float | None) -> str:
        return "undefined: it needs both clicks and non-clicks" if figure is None else f"{figure:.4f}"

    rates = f"{figures.predicted_rate:.2%} against {figures.observed_rate:.2%}"
    rows = {
        "rows": f"{figures.rows:,}, with {figures.clicks:,} clicks",
        "AUC": show(figures.auc),
        "log loss": show(figures.log_loss),
        "normalised entropy": show(figures.normalized_entropy),
        "predicted / observed": f"{show(figures.predicted_over_observed)} ({rates})",
    }
    print(*_aligned(rows), sep="\n")
    worst_first = sorted(filter(unseen.__getitem__, unseen), key=unseen.__getitem__, reverse=True)
    if unseen:
        print("\nUnseen values:" if worst_first else "\nNo unseen values.")
    for line in _aligned({field: f"{unseen[field]:>9,}  {unseen[field] / figures.rows:6.1%}" for field in worst_first}):
        print(f"  {line}")
