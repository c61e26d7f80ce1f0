"""`demo-traffic`."""

import http.client
import json
import os
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from fmserve.cli.arguments import check_output
from fmserve.cli.terminal import progress_bar, say
from fmserve.errors import InputError, quote

_START_SECONDS = 120  # A server's first start compiles its kernels.
_LOG_DELAY_SECONDS = 1  # By then, a server has written what it logs.


def demo_traffic(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUTCOMES", help="The CSV file of outcomes to write.")
    ] = None,
    events: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Add a file to DIR/shown and to DIR/clicks, as a tracker would. Late clicks come with the next run.",
        ),
    ] = None,
    url: Annotated[
        str, typer.Option(help="A server of the demo, or of a model trained on its fields.")
    ] = "http://127.0.0.1:8000",
    auctions: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to send.")] = 20_000,
    weather: Annotated[bool, typer.Option("--weather", help="Also send a field that the demo lacks.")] = False,
) -> None:
    """Act as an ad server: send made-up auctions, and write which ad was shown and whether it was clicked."""
    if not (output or events):
        raise InputError("give --events for a tracker's files, or -o for outcomes with a label")
    if output:
        check_output(output, "-o")
    from fmserve.training.demo_traffic import SentAuction, draw_auctions, write_events, write_outcomes

    if events:
        events.mkdir(parents=True, exist_ok=True)
    sent = []
    with closing(_connection(url)) as connection, progress_bar("Sending") as progress:
        fields = {field["name"] for field in _wait_for_model(connection, url).get("fields") or ()}
        if not fields >= {"occupation", "city", "ad"}:
            raise InputError(f"{url} does not serve the demo's fields, and made-up auctions would spoil its log")
        for auction in draw_auctions(auctions, weather):
            _ask(connection, url, "/predict", json.dumps(auction.request))
            sent.append(SentAuction(auction.request["id"], auction.shown, auction.clicked, time.time()))
            progress(len(sent), auctions)
    time.sleep(_LOG_DELAY_SECONDS)
    if output:
        write_outcomes(sent, output)
        say(f"Sent {auctions:,} auctions, and wrote their outcomes to {output}.")
    if events:
        shown, clicks = write_events(sent, events)
        say(f"Sent {auctions:,} auctions, and wrote their events to {shown} and {clicks}.")


def _connection(url: str) -> http.client.HTTPConnection:
    try:
        if (parts := urlsplit(url)).scheme == "http" and parts.hostname:
            return http.client.HTTPConnection(parts.hostname, parts.port, timeout=60)
    except ValueError:
        pass
    raise InputError(f"--url takes the form http://HOST:PORT, not {quote(url)}")


def _wait_for_model(connection: http.client.HTTPConnection, url: str) -> Any:
    give_up_at = time.monotonic() + _START_SECONDS
    while True:
        try:
            return _ask(connection, url, "/model")
        except _NotServingError:
            if time.monotonic() > give_up_at:
                raise
            time.sleep(0.2)


class _NotServingError(InputError):
    pass


def _ask(connection: http.client.HTTPConnection, url: str, path: str, body: str | None = None) -> Any:
    headers = {"Authorization": f"Bearer {token}"} if (token := os.environ.get("FMSERVE_TOKEN")) else {}
    try:
        connection.request("POST" if body else "GET", path, body and body.encode(), headers)
        reply = connection.getresponse()
        content = reply.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        raise _NotServingError(f"{url} does not answer: {error}") from None
    except ValueError:  # Its message would show the token.
        raise InputError("FMSERVE_TOKEN has a character that HTTP cannot carry") from None
    if reply.status != 200 or not content.startswith("{"):
        fault = _NotServingError if reply.status == 503 else InputError
        raise fault(f"{url}{path} answered {reply.status}: {content[:300]!r}")
    return json.loads(content)
