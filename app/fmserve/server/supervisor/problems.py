"""Words for what keeps a server from serving what its store's users asked for."""

from collections.abc import Iterator, Mapping, Sequence

from fmserve.errors import StoreError, StoreUnreachableError, quote
from fmserve.registry.selection import FileKey, Need, ServingPlan, is_lost, wanted
from fmserve.server.supervisor.copier import FileFault
from fmserve.serving.status import ProblemKind, ServerProblem
from fmserve.store import DEFAULT_NAME, Snapshot, Store


def of_failure(error: StoreError) -> ServerProblem:
    return ServerProblem("unreachable" if isinstance(error, StoreUnreachableError) else "index", str(error))


def of_snapshot(store: Store, seen: Snapshot, intent: Snapshot, pin: str | None) -> Iterator[ServerProblem]:
    for series in intent.all_series():
        name = series.name if series.section == "models" else None
        what = f"model{_called(name)}" if name else "catalog" if series.section == "catalogs" else "list of paused ads"
        intended, stored = intent.state(series), seen.state(series)
        if is_lost(intended, stored):
            yield ServerProblem("empty", f"{store.name} has no live {what}", name)
        elif stored.releases and intended != stored:
            remedy = "" if series.section == "paused" else f", or run: {store.of(*series).command('activate VERSION')}"
            yield ServerProblem(
                "behind",
                f"{store.name} has lost the last change to its {what}, as after a failover or a restore, and this "
                f"server does not go back. Make that change again{remedy}",
                name,
            )
    default = intent.models.get(DEFAULT_NAME)
    if pin and not (default and wanted(DEFAULT_NAME, default, pin).live):
        yield ServerProblem(
            "empty",
            f"{store.name} has no version {pin!r}, or more than one, so only a server that has it in its cache can "
            f"start with this pin. To store it again, run: {store.command('publish MODEL --no-activate')}",
            DEFAULT_NAME,
        )
    elif not pin and not any(state.live for state in intent.models.values()):
        yield ServerProblem("empty", f"{store.name} has no live model")


def of_files(needs: Sequence[Need], faults: Mapping[FileKey, FileFault], intent: Snapshot) -> Iterator[ServerProblem]:
    for need in needs:
        if (fault := faults.get(need.key)) is None:
            continue
        trial = intent.models[need.name].trial
        kind: ProblemKind = "model" if need.key.kind == "model" else "catalog"
        if trial and trial.version == need.key.model:
            kind = "trial"
        name = need.name if need.key.model else None
        yield ServerProblem("unreachable" if fault.is_unreachable else kind, fault.cause, name)


def with_what_is_served(problem: ServerProblem, plan: ServingPlan) -> ServerProblem:
    if problem.model is None:
        versions = [choice.live.model.version + _called(name, " as") for name, choice in plan.items()]
        served = f"Still serving {', '.join(versions)}" if plan else "Serving nothing"
        catalogs = {choice.live.catalog.version for choice in plan.values() if choice.live.catalog}
        if plan and problem.kind == "catalog":
            served += f" with catalog {' or '.join(sorted(catalogs))}" if catalogs else " without a catalog"
    elif choice := plan.get(problem.model):
        (model, catalog, _), as_name = choice.live, _called(problem.model, " as")
        served = f"Still serving {model.version}{as_name}"
        if problem.kind == "catalog":
            rest = f"with catalog {catalog.version}" if catalog else "without a catalog, so `ads` and /rank get 503"
            served = f"Serving {model.version}{as_name} {rest}"
        elif problem.kind == "trial" and not choice.trial:
            served = f"The trial does not run here, and {model.version} gets all traffic"
    else:
        served = f"Serving nothing{_called(problem.model, ' as')}"
    return ServerProblem(problem.kind, f"{problem.message.rstrip('.')}. {served}", problem.model)


def _called(name: str, word: str = "") -> str:
    return "" if name == DEFAULT_NAME else f"{word} {quote(name)}"
