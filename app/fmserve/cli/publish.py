"""`fmserve publish`."""

from typing import TYPE_CHECKING, Annotated

import typer

from fmserve.cli.arguments import ColumnsOption, LabelOption, ModelArgument, NameOption, split_columns
from fmserve.cli.store import StoreOption, saying_side_effects
from fmserve.cli.terminal import progress_bar, say
from fmserve.cli.wait import DEFAULT_WAIT_SECONDS, WaitOption, WaitSecondsOption, wait_until_served
from fmserve.errors import InputError, ModelError, StoreError, StoreUnreachableError
from fmserve.extras import require_train_extra
from fmserve.store import DEFAULT_NAME, DEFAULT_STORE, Store, open_store

if TYPE_CHECKING:
    from fmserve.models.model import Model
    from fmserve.registry.publishing import ModelGuard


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
    wait: WaitOption = None,
    wait_seconds: WaitSecondsOption = DEFAULT_WAIT_SECONDS,
) -> None:
    """Check a model, store it and make it live. Prints its version. --label and --columns describe the gate's log."""
    if gate:
        require_train_extra("--gate")
    elif gate_negative_rate is not None:
        raise InputError("--gate-negative-rate describes the log of --gate, which is not given")
    if wait and not activate:
        raise InputError("with --no-activate no server will serve the model, so there is nothing to --wait for")
    from fmserve.registry.publishing import ModelGuard, load_model, store_model

    with open_store(store, "models", name) as models:
        new = load_model(model, name)
        guard = ModelGuard(new, models, say)
        rate = 1.0 if gate_negative_rate is None else gate_negative_rate
        objection = _ask_gate(new, models, guard, gate, label, split_columns(columns), rate) if gate else None
        with saying_side_effects(models):
            with progress_bar("Publishing") as progress:
                outcome = store_model(
                    new, models, guard, activate=activate, gate_objection=objection, keep=keep, progress=progress
                )
                progress(1, 1)
            print(outcome.version, flush=True)
            if outcome.refusal:
                raise StoreError(outcome.refusal)
            say(outcome.summary)
        if wait:
            wait_until_served(wait, models, outcome.version, wait_seconds)


def _ask_gate(
    new: "Model",
    models: Store,
    guard: "ModelGuard",
    logs: list[str],
    label: str | None,
    columns: list[str] | None,
    negative_rate: float,
) -> str | None:
    """Why `new` should not replace the live model, if it should not."""
    from fmserve.registry.gate import why_worse

    try:
        release = models.snapshot_for_change().state(models.series).live
        if release and release.version == new.version:
            return None
        live = guard.load_live(release) if release else None
    except StoreUnreachableError:
        raise
    except (StoreError, ModelError) as error:
        return f"the gate cannot read the live model ({error})"
    rival = live if live and not live.demo else None
    reason = why_worse(new, rival, logs, label, columns, negative_rate)
    if reason is None:
        say(f"It passed the gate against {rival.version if rival else 'predicting the average'}.")
    return reason
