"""`--wait URL`: ask a server, until it serves what a command made live or it is clear why it does not."""

import os
import re
import time
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from fmserve.cli.terminal import say
from fmserve.errors import StoreError
from fmserve.serving.monitoring.status import ServerProblem
from fmserve.store import Series, Store
from fmserve.store.index import Trial

if TYPE_CHECKING:
    from fmserve.serving.monitoring.server_info import ServerInfo, TrialInfo

DEFAULT_WAIT_SECONDS = 120
_PAUSE_SECONDS = 0.2
_REPLY_SECONDS = 5
_LONGEST_REFUSAL = 1 << 20


def _check_url(url: str | None) -> str | None:
    if url is not None and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url, re.ASCII):
        raise typer.BadParameter("expected a server's address, such as http://127.0.0.1:8000")
    return url and url.rstrip("/")


WaitOption = Annotated[
    str | None,
    typer.Option(
        metavar="URL", callback=_check_url, help="Wait until this server has the change. Sends FMSERVE_TOKEN if set."
    ),
]
WaitSecondsOption = Annotated[float, typer.Option(min=0, metavar="S", help="The timeout of --wait, in seconds.")]


class _Refusal(msgspec.Struct):
    detail: str


class AwaitedVersion(msgspec.Struct):
    series: Series
    version: str
    trial: Trial | None
    generation: int  # A server that has read this one knows of the change.


class Obstacle(msgspec.Struct):
    reason: str
    is_final: bool = False


def wait_until_served(url: str, store: Store, version: str, seconds: float) -> None:
    """Call it after the change. It returns once every worker of that server has the version, and its trial if any."""
    snapshot = store.snapshot()
    wanted = AwaitedVersion(store.series, version, snapshot.state(store.series).trial, snapshot.generation)
    deadline = time.monotonic() + seconds
    while obstacle := _ask(url, wanted):
        if obstacle.is_final or time.monotonic() >= deadline:
            when = "" if obstacle.is_final else f" after {seconds:g} s"
            raise StoreError(f"the store is changed, but {url} does not follow it{when}: {obstacle.reason}")
        time.sleep(_PAUSE_SECONDS)
        # Edits are made on each other, and a server may skip one for the next.
        if store.series.section != "models" and (live := store.state().live) and live.version != wanted.version:
            say(f"{live.version} has replaced it in the store. Waiting for that version instead.")
            wanted.version = live.version
    say(f"Every worker of {url} serves it.")


def find_obstacle(served: "ServerInfo", wanted: AwaitedVersion) -> Obstacle | None:
    if wanted.series.section != "models":
        models = [model for model in served.models.values() if model.version]
        if wanted.series.section == "catalogs":
            has_it = all(model.catalog and model.catalog.version == wanted.version for model in models)
        else:  # A model that has no catalog serves no paused ad.
            has_it = all(model.catalog.paused_version == wanted.version for model in models if model.catalog)
        problems = served.problems
        refusals = [problem for problem in problems if problem.kind == "catalog"]
    else:
        models = [model for name, model in served.models.items() if name == wanted.series.name]
        has_it = any(
            model.version == wanted.version and _split(model.trial) == _split(wanted.trial) for model in models
        )
        problems = [problem for problem in served.problems if problem.model in (None, wanted.series.name)]
        refusals = [problem for problem in problems if problem.kind in ("model", "trial")]
        if models and (pin := models[0].pinned) and models[0].version:
            return None if models[0].version == wanted.version else Obstacle(f"it is pinned to {pin}", True)

    if has_it:
        return Obstacle(f"{served.workers.behind} of its workers are behind") if served.workers.behind else None
    if served.store.generation < wanted.generation:
        return Obstacle(_listed(problems) or f"it has not seen the change in its store, {served.store.name}")
    if any(model.loading for model in models):
        return Obstacle("it is still loading")
    if refusals:
        return Obstacle(_listed(refusals), True)
    if wanted.series.section == "models" and (asked := models[0].wanted if models else None) != wanted.version:
        return Obstacle(f"its store, {served.store.name}, now asks for {asked or 'no such model'}", True)
    return Obstacle(_listed(problems) or "it serves another version")


def _split(trial: "Trial | TrialInfo | None") -> tuple[str, float] | None:
    return (trial.version, trial.share) if trial else None


def _listed(problems: list[ServerProblem]) -> str:
    return "; ".join(problem.message for problem in problems)


def _detail(body: bytes) -> str:
    """The cause that a server gives, or the start of a proxy's page."""
    try:
        return msgspec.json.decode(body, type=_Refusal).detail
    except ValueError:
        return body[:500].decode(errors="replace")


def _ask(url: str, wanted: AwaitedVersion) -> Obstacle | None:
    import http.client  # Importing these would slow the start of every command.
    import urllib.request
    from urllib.error import HTTPError

    from pydantic import ValidationError

    from fmserve.serving.monitoring.server_info import ServerInfo

    request = urllib.request.Request(f"{url}/model")
    if token := os.environ.get("FMSERVE_TOKEN") or os.environ.get("FMSERVE_ADMIN_TOKEN"):
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.urlopen(request, timeout=_REPLY_SECONDS) as reply:
            return find_obstacle(ServerInfo.model_validate_json(reply.read()), wanted)
    except HTTPError as error:
        with error:
            if error.code == 401:
                return Obstacle("it needs a token. Set FMSERVE_TOKEN to the server's", True)
            return Obstacle(f"/model answers {error.code} {_detail(error.read(_LONGEST_REFUSAL))!r}", error.code < 500)
    except (OSError, http.client.HTTPException) as error:
        return Obstacle(f"it does not answer ({getattr(error, 'reason', error)})")
    except ValidationError:
        return Obstacle("its /model reply is not one that this release of fmserve can read", True)
    except ValueError:
        return Obstacle("the URL or FMSERVE_TOKEN has a character that HTTP cannot carry", True)
