"""Words for what keeps a server from serving what its store's users asked for."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from fmserve.errors import StoreError, StoreUnreachableError, quote
from fmserve.registry.selection import FileKey, Need, ServingPlan, is_lost, wanted
from fmserve.server.supervisor.copier import FileFault
from fmserve.serving.monitoring.status import ProblemKind, ServerProblem, StoredState
from fmserve.store import DEFAULT_NAME, Snapshot, State, Store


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


def of_files(
    needs: Sequence[Need], faults: Mapping[FileKey, FileFault], intent: Snapshot, loaded: Collection[FileKey]
) -> Iterator[ServerProblem]:
    for need in needs:
        if (fault := faults.get(need.key)) is None:
            continue
        trial = intent.models[need.name].trial
        kind: ProblemKind = "model" if need.key.kind == "model" else "catalog"
        if trial and trial.version == need.key.model:
            kind = "trial"
        name = need.name if need.key.model else None
        if fault.is_unreachable:
            yield ServerProblem("unreachable", fault.cause, name)
        else:
            version = need.release.version if need.release else None
            yield ServerProblem(kind, fault.cause, name, version, need.key in loaded)


def stored_state(state: State, damaged: Collection[str | None]) -> StoredState:
    versions = tuple(release.version for release in state.releases)
    return StoredState(
        live=state.live.version if state.live else None,
        previous=state.history[1] if state.live and len(state.history) > 1 else None,
        trial=state.trial.version if state.trial else None,
        held=state.held,
        versions=versions,
        damaged=tuple(version for version in versions if version in damaged),
    )


def with_what_is_served(problem: ServerProblem, plan: ServingPlan) -> ServerProblem:
    """The default model goes without its name only where no other could be meant."""
    is_alone = {*plan, problem.model} <= {DEFAULT_NAME, None}

    def as_name(name: str) -> str:
        return "" if is_alone else f" as {quote(name)}"

    everything = ", ".join(choice.live.model.version + as_name(name) for name, choice in plan.items())
    if not plan:
        served = "Serving nothing"
    elif problem.model is None:
        served = f"Still serving {everything}"
        catalogs = {choice.live.catalog.version for choice in plan.values() if choice.live.catalog}
        if problem.kind == "catalog":
            served += f" with catalog {' or '.join(sorted(catalogs))}" if catalogs else " without a catalog"
    elif choice := plan.get(problem.model):
        live, catalog = choice.live.model.version + as_name(problem.model), choice.live.catalog
        served = f"Still serving {live}"
        if problem.kind == "catalog":
            rest = f"with catalog {catalog.version}" if catalog else "without a catalog, so `ads` and /rank get 503"
            served = f"Serving {live} {rest}"
        elif problem.kind == "trial" and choice.trial:
            served += f", and {choice.trial.model.version} on trial"
        elif problem.kind == "trial":
            served = f"The trial does not run here, and {live} gets all traffic"
    else:
        served = f"Still serving {everything}. Serving nothing{as_name(problem.model)}"
    return replace(problem, message=f"{problem.message.rstrip('.')}. {served}")


def _called(name: str) -> str:
    return "" if name == DEFAULT_NAME else f" {quote(name)}"
