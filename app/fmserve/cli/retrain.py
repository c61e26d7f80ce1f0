"""`fmserve retrain`."""

import json
from typing import Annotated

import typer

from fmserve.cli.arguments import AcceptShiftOption, MaxShiftOption, NameOption
from fmserve.cli.join import AdOption, CandidateOption, ClicksOption, IdOption, LogDirArgument, ShownOption, WaitOption
from fmserve.cli.store import StoreOption, saying_side_effects
from fmserve.cli.terminal import progress_bar, say
from fmserve.extras import require_train_extra
from fmserve.loop.join.options import EventColumns
from fmserve.loop.retrain.options import RetrainOptions
from fmserve.store import DEFAULT_NAME, DEFAULT_STORE, open_store
from fmserve.training.checks.shifts import DEFAULT_MAX_SHIFT


def retrain(
    log_dir: LogDirArgument,
    shown: ShownOption,
    clicks: ClicksOption,
    wait: WaitOption = "1h",
    store: StoreOption = DEFAULT_STORE,
    name: NameOption = DEFAULT_NAME,
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="TIME",
            show_default="where the live model has got to",
            help="Learn from this ISO 8601 time on, with any stretches after it that were excluded.",
        ),
    ] = None,
    id_column: IdOption = None,
    ad: AdOption = None,
    candidate: CandidateOption = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", show_default="the live model's", help="What the model predicts.")
    ] = None,
    max_shift: MaxShiftOption = DEFAULT_MAX_SHIFT,
    accept_shift: AcceptShiftOption = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON, in place of the version.")] = False,
) -> None:
    """The whole hourly job: join the new events, learn them, gate the model and publish it. Prints the live version."""
    require_train_extra("Retraining")
    events, columns = (shown or [], clicks or []), EventColumns(id_column, ad, candidate)
    options = RetrainOptions(log_dir, *events, wait, start, columns, label, max_shift, accept_shift)
    from fmserve.loop.retrain import steps

    with open_store(store, "models", name) as models, saying_side_effects(models):
        report = steps.retrain(models, options, lambda title: progress_bar(f"{title:<20}"))
    for line in report.lines():
        say(line)
    print(json.dumps(report.as_dict(), indent=2) if as_json else report.version, flush=True)
    report.raise_problems()
