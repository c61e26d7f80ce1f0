import io
import signal

import httpx
import pytest
import typer

from fmserve.cli.wait import wait_until_served
from fmserve.errors import StoreError
from fmserve.store import open_store
from tests.cli.commands import live_version, publish_ads, run, save_model
from tests.servers import Server
from tests.support import free_port

TOKEN = "a-token-for-callers"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Two workers, a token, and a default model that is pinned."""
    folder = tmp_path_factory.mktemp("served")
    pinned = save_model(folder, 0.5)
    run("publish", pinned, "--store", folder / "store")
    with Server(folder / "store", "--workers", 2, "--pin", pinned.stem, token=TOKEN) as server:
        yield server, str(folder / "store")


@pytest.fixture
def server(served, monkeypatch):
    monkeypatch.setenv("FMSERVE_STORE", served[1])
    monkeypatch.setenv("FMSERVE_TOKEN", TOKEN)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return served[0]


def replies(server, key, **body):
    """On connections of their own, so that they reach both workers."""
    options = {"json": body, "headers": {"Authorization": f"Bearer {TOKEN}"}, "trust_env": False, "verify": False}
    return {httpx.post(f"{server.url}/predict", timeout=60, **options).json()[key] for _ in range(12)}


def test_each_command_returns_when_every_worker_has_followed(server, tmp_path):
    first, second = (save_model(tmp_path, weight) for weight in (1, 2))
    steps = [
        (["publish", first], first),
        (["publish", second], second),
        (["rollback"], first),
        (["activate", second.stem], second),
        (["trial", first.stem, "--share", 1], first),
        (["trial", "--stop"], second),
    ]
    for command, expected in steps:
        run(*command, "--name", "cvr", "--wait", f"{server.url}/")
        assert replies(server, "version", model="cvr", features={"ad": "good"}) == {expected.stem}


def test_it_waits_for_a_catalog_too(server, served):
    first = publish_ads(served[1], [{"ad": "good"}])
    publish_ads(served[1], [{"ad": "good"}, {"ad": "bad"}])
    run("rollback", "--catalog", "--wait", server.url)
    shown = server.get("/model", headers={"Authorization": f"Bearer {TOKEN}"}).json()
    assert (shown["catalog"]["version"], shown["workers"]["behind"]) == (first, 0)

    with open_store(served[1], "catalogs") as catalogs:
        wait_until_served(server.url, catalogs, "overtaken", 5)


def test_a_server_that_will_not_follow_says_why_at_once(server, served, tmp_path, monkeypatch):
    with pytest.raises(StoreError, match="does not follow it: it is pinned to"):
        run("publish", path := save_model(tmp_path, 3), "--wait", server.url)
    assert live_version(served[1]) == path.stem
    with open_store(served[1], "models", "broken") as broken:
        broken.publish(io.BytesIO(b"no model"), "abc")
    with pytest.raises(StoreError, match=r"does not follow it: .*abc"):
        run("activate", "abc", "--name", "broken", "--wait", server.url)
    run("retire", "broken", "--delete")
    monkeypatch.delenv("FMSERVE_TOKEN")
    with pytest.raises(StoreError, match=r"does not follow it: .*FMSERVE_TOKEN"):
        run("publish", path, "--wait", server.url)


def test_a_worker_that_is_behind_is_waited_for(server, tmp_path):
    worker = server.workers[-1]
    worker.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(StoreError, match="does not follow it after 1 s"):
            run("publish", save_model(tmp_path, 4), "--name", "late", "--wait", server.url, "--wait-seconds", 1)
    finally:
        worker.send_signal(signal.SIGCONT)


def test_a_bad_url_changes_nothing_and_a_silent_one_is_named(store, tmp_path):
    with pytest.raises(typer.BadParameter):
        run("publish", save_model(tmp_path, 1), "--wait", "127.0.0.1:8000")
    assert live_version(store) is None
    with pytest.raises(StoreError, match="it does not answer"):
        run("publish", save_model(tmp_path, 1), "--wait", f"http://127.0.0.1:{free_port()}", "--wait-seconds", 0)
