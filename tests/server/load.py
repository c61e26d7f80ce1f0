"""Clients that keep a server busy, and check each reply against the model that it names."""

import http.client
import threading
from collections import Counter
from contextlib import closing
from json import dumps

import httpx
import pytest

from tests import plain

FEATURES = {"city": "上海", "age": 30}
CANDIDATES = [{"slot": slot, "price": 100 * index} for index, slot in enumerate(plain.CATEGORIES["slot"])]


class LightClient(http.client.HTTPConnection):
    """Posts as an httpx client does, on one connection, for a fraction of the processor's time."""

    def post(self, path, json):
        self.request("POST", path, dumps(json).encode(), {"Content-Type": "application/json"})
        reply = self.getresponse()
        return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


class Load:
    """Runs for the length of a `with`, or two minutes at most. `ask(client)` returns the version that answered."""

    def __init__(self, server, ask, clients=4):
        self.versions = Counter()
        self._server, self._ask, self._failures, self._done = server, ask, [], threading.Event()
        self._threads = [threading.Thread(target=self._run) for _ in range(clients)]

    def _run(self):
        with closing(LightClient("127.0.0.1", self._server.port, timeout=60)) as client:
            try:
                for _ in range(12_000):
                    self.versions[self._ask(client)] += 1
                    if self._done.wait(0.01):
                        break
            except Exception as error:
                self._failures.append(error)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()
        assert not self._failures
        assert self.versions


def ask_auction(expected):
    """`expected` has each version's scores. Half of the requests are large enough to be scored in the thread."""
    turn = iter(range(1 << 60))

    def ask(client):
        padding = {"padding": "x" * 300_000} if next(turn) % 2 else {}
        reply = client.post("/predict", json={"features": FEATURES | padding, "candidates": CANDIDATES})
        assert reply.status_code == 200, reply.text
        assert reply.json()["p_click"] == pytest.approx(expected[reply.json()["version"]], abs=1e-12)
        return reply.json()["version"]

    return ask
