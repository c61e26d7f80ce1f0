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
from fmserve.files import save_atomically

_START_SECONDS = 120  # A server's first start compiles its kernels.
_LOG_DELAY_SECONDS = 1  # By then, a server has written what it logs.


def demo_traffic(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUTCOMES", help="The CSV file to write.")],
    url: Annotated[
        str, typer.Option(help="A server of the demo, or of a model trained on its fields.")
    ] = "http://127.0.0.1:8000",
    auctions: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to send.")] = 20_000,
    weather: Annotated[bool, typer.Option("--weather", help="Also send a field that the demo lacks.")] = False,
) -> None:
    """Act as an ad server: send made-up auctions, and write which ad was shown and whether it was clicked."""
    check_output(output, "-o")
    from fmserve.training.demo_traffic import draw_auctions

    lines = ["id,candidate,click\n"]
    with closing(_connection(url)) as connection, progress_bar("Sending") as progress:
        fields = {field["name"] for field in _wait_for_model(connection, url).get("fields") or ()}
        if not fields >= {"occupation", "city", "ad"}:
            raise InputError(f"{url} does not serve the demo's fields, and made-up auctions would spoil its log")
        for auction in draw_auctions(auctions, weather):
            _ask(connection, url, "/predict", json.dumps(auction.request))
            lines.append(f"{auction.request['id']},{auction.shown},{auction.clicked:d}\n")
            progress(len(lines) - 1, auctions)
    save_atomically(output, lambda file: file.writelines(map(str.encode, lines)))
    time.sleep(_LOG_DELAY_SECONDS)
    say(f"Sent {auctions:,} auctions, and wrote their outcomes to {output}.")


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
