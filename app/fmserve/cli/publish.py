"""`fmserve publish`."""

from typing import Annotated

import typer

from fmserve.cli.arguments import (
    AcceptShiftOption,
    ColumnsOption,
    LabelOption,
    MaxShiftOption,
    ModelArgument,
    NameOption,
    split_columns,
)
from fmserve.cli.store import StoreOption, saying_side_effects
from fmserve.cli.terminal import progress_bar, say
from fmserve.cli.wait import DEFAULT_WAIT_SECONDS, WaitOption, WaitSecondsOption, wait_until_served
from fmserve.errors import InputError, StoreError
from fmserve.store import DEFAULT_NAME, DEFAULT_STORE, open_store
from fmserve.training.checks.shifts import DEFAULT_MAX_SHIFT


def publish(
    model: ModelArgument,
    store: StoreOption = DEFAULT_STORE,
    name: NameOption = DEFAULT_NAME,
    activate: Annotated[bool, typer.Option(help="Make it live, or only store it for `trial` or `serve --pin`.")] = True,
    keep: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            envvar="FMSERVE_KEEP",
            show_default="as last given, or else 24, and 4 in Redis",
            help="Versions of this model to keep. The live one and the one before always stay.",
        ),
    ] = None,
    gate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LOG",
            help="A click log; may be repeated. A model that does worse on it than the live one stays inactive.",
        ),
    ] = None,
    gate_negative_rate: Annotated[
        float | None,
        typer.Option(metavar="R", show_default="1", help="The share of the non-clicks that the gate's log has kept."),
    ] = None,
    label: LabelOption = None,
    columns: ColumnsOption = None,
    max_shift: MaxShiftOption = DEFAULT_MAX_SHIFT,
    accept_shift: AcceptShiftOption = False,
    wait: WaitOption = None,
    wait_seconds: WaitSecondsOption = DEFAULT_WAIT_SECONDS,
) -> None:
    """Check a model, store it and make it live. Prints its version. --label and --columns describe the gate's log."""
    if wait and not activate:
        raise InputError("with --no-activate no server will serve the model, so there is nothing to --wait for")
    from fmserve.registry.publishing import PublishChecks, judge, load_for_publishing, store_model

    checks = PublishChecks(gate or None, gate_negative_rate, label, split_columns(columns), max_shift, accept_shift)
    with open_store(store, "models", name) as models:
        new, guard = load_for_publishing(model, models, say, activate=activate)
        verdict = judge(new, models, guard, checks, say)
        with saying_side_effects(models):
            with progress_bar("Publishing") as progress:
                outcome = store_model(new, models, guard, verdict, activate=activate, keep=keep, progress=progress)
                progress(1, 1)
            print(outcome.version, flush=True)
            if outcome.refusal:
                raise StoreError(outcome.refusal)
            say(outcome.summary)
        if wait:
            wait_until_served(wait, models, outcome.version, wait_seconds)
