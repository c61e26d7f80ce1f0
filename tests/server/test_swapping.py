import psutil
import pytest

import fmserve
from fmserve.store import open_store
from tests import plain
from tests.server.load import CANDIDATES, FEATURES, Load, ask_auction
from tests.server.stores import put, put_live
from tests.server.wire import exchange, request
from tests.servers import ADMIN, Server
from tests.support import wait_until


def versions_served(server):
    """New connections, so that every worker is asked."""
    versions = set()
    for _ in range(12):
        with server.connect() as connection:
            versions.add(exchange(connection, request({"features": FEATURES}))[2]["version"])
    return versions


def footprint(server):
    processes = [psutil.Process(server.process.pid), *server.workers]
    cache = str(server.cache_dir)
    return {
        "mapped models": sum(cache in mapping.path for process in processes for mapping in process.memory_maps()),
        "cached files": sum(path.is_file() for path in server.cache_dir.rglob("*")),
        "descriptors": sum(process.num_fds() for process in processes),
        "megabytes": sum(process.memory_info().rss for process in processes) / 1e6,
    }


def settled_footprint(server):
    wait_until(lambda: footprint(server)["mapped models"] == 2, "each worker maps one model only")
    return footprint(server)


def test_fifty_swaps_under_load(store):
    models = [plain.make_model(seed, k=20_000, scale=0.005) for seed in range(51)]  # 2.5 MB each
    expected = {model.version: model.predict(FEATURES, CANDIDATES).tolist() for model in models}
    fmserve.publish(models[0], store)
    with Server(store, "--workers", 2) as server, Load(server, ask_auction(expected)) as load:
        for swap, model in enumerate(models[1:], 1):
            fmserve.publish(model, store, keep=3)
            assert server.reload() == model.version
            assert versions_served(server) == {model.version}
            if swap == 10:
                early = settled_footprint(server)
        late = settled_footprint(server)
        assert late["cached files"] == early["cached files"] == 3  # Live, previous, and the note of them.
        assert late["descriptors"] <= early["descriptors"] + 10
        assert late["megabytes"] < early["megabytes"] + 30  # One leaked copy a swap would be 100.
        assert server.metric("fmserve_reloads_total", result="loaded") == 51
    assert len(load.versions) > 20


def test_swaps_leave_no_file_mapped_after_refused_requests_and_no_memory_in_use(tmp_path):
    store = str(tmp_path / "store")
    fmserve.publish(plain.make_model(0), store)
    fmserve.publish_catalog(make_catalog(0)[1], store)
    with Server(store) as server:
        (worker,) = server.workers

        def mapped():
            return {region.path for region in worker.memory_maps() if str(server.cache_dir) in region.path}

        for route in ("/predict", "/rank", "/explain", "/embed"):
            for padding in ("", " " * 300_000):  # The second goes to the background thread.
                assert server.post(route, content='{"features": {"price": "x"}}' + padding).status_code == 422
        assert len(mapped()) == 3
        fmserve.publish(plain.make_model(1), store)
        server.reload()
        wait_until(lambda: len(mapped()) == 3, "the replaced model and table are unmapped")
        assert "still in use" not in server.log

        before = worker.memory_info().rss
        for swap in range(30):
            put_live(plain.make_model(2 + swap), store, f"name{swap % 6}")
            server.post("/admin/reload", headers=ADMIN).raise_for_status()
            for name in range(min(swap + 1, 6)):
                server.predict(model=f"name{name}", features=FEATURES, candidates=CANDIDATES)
        assert worker.memory_info().rss - before < 25e6


def test_replicas_follow_by_themselves_unless_pinned(tmp_path):
    store, (old, new) = str(tmp_path / "store"), (plain.make_model(seed) for seed in range(2))
    fmserve.publish(old, store)
    fmserve.publish(new, store, activate=False)
    shared = {"cache_dir": tmp_path / "cache", "admin_token": ""}
    with Server(store, "--workers", 2, **shared) as fleet, Server(store, "--pin", new.version[:6], **shared) as canary:
        assert (versions_served(fleet), versions_served(canary)) == ({old.version}, {new.version})
        open_store(store).activate(new.version)
        wait_until(lambda: versions_served(fleet) == {new.version}, "the fleet follows")
        open_store(store).rollback()
        wait_until(lambda: versions_served(fleet) == {old.version}, "the fleet rolls back")
        wait_until(lambda: canary.metric("fmserve_store_held") == 1, "the canary sees the hold")
        assert (fleet.get("/model").json()["store"]["held"], versions_served(canary)) == (True, {new.version})
        refusal = fleet.post("/admin/reload", headers=ADMIN)
        assert (refusal.status_code, "FMSERVE_ADMIN_TOKEN" in refusal.text) == (403, True)


def make_catalog(shift, price=1):
    ads = [
        {"id": index, "slot": CANDIDATES[(index + shift) % 8]["slot"], "price": price and price * index}
        for index in range(8)
    ]
    return ads, fmserve.Catalog.of_records(ads, "id")


def test_a_model_and_its_table_swap_together(store):
    options = [{"link": "probit"}, {"normalize": True}, {}]
    models = [plain.make_model(seed, negative_rate=0.5, **options[seed % 3]) for seed in range(6)]
    catalogs = [make_catalog(shift) for shift in range(6)]
    expected = {
        (model.version, catalog.version): [plain.score(model, FEATURES | ad) for ad in ads]
        for model in models
        for ads, catalog in catalogs
    }

    def ask(client):
        reply = client.post("/predict", json={"features": FEATURES, "ads": list(range(8))})
        assert reply.json()["p_click"] == pytest.approx(
            expected[reply.json()["version"], reply.headers["x-catalog-version"]]
        )
        reply = client.post("/rank", json={"features": FEATURES, "top": 3})
        p = expected[served := (reply.json()["version"], reply.headers["x-catalog-version"])]
        assert reply.json()["p_click"] == pytest.approx(sorted(p, reverse=True)[:3])
        assert reply.json()["p_click"] == pytest.approx([p[int(ad)] for ad in reply.json()["ads"]])
        return served

    fmserve.publish(models[0], store)
    fmserve.publish_catalog(catalogs[0][1], store)
    with Server(store, "--workers", 2) as server, Load(server, ask) as load:
        for model, (_, catalog) in zip(models, catalogs, strict=True):
            fmserve.publish_catalog(catalog, store)
            assert server.post("/admin/reload", headers=ADMIN).json()["catalog"] == catalog.version
            fmserve.publish(model, store)
            server.reload()
            assert ask(server.client) == (model.version, catalog.version)
            wait_until(lambda served=(model.version, catalog.version): served in load.versions, "the load sees it")


def test_a_catalog_that_does_not_suit_the_model_holds_nothing_else_back(tmp_path):
    store, (old, new) = str(tmp_path), (plain.make_model(seed) for seed in range(2))
    _, good = make_catalog(0)
    misfit = fmserve.publish_catalog(fmserve.Catalog.of_records([{"id": "x", "price": "dear"}], "id"), store)
    put_live(old, store)
    with Server(store) as server:
        (problem,) = server.get("/model").json()["problems"]
        assert "ad 'x', column 'price'" in problem["message"]
        assert f"Serving {old.version} without a catalog" in problem["message"]
        assert server.post("/rank", json={"features": {}}).status_code == 503
        put(good, open_store(store, "catalogs"))
        server.reload()
        open_store(store, "catalogs").activate(misfit)
        put_live(new, store)
        assert server.post("/admin/reload", headers=ADMIN).status_code == 409
        info = server.get("/model").json()
        assert (info["version"], info["catalog"]["version"]) == (new.version, good.version)
        assert server.metric("fmserve_problem", kind="catalog", model="default") == server.metric("fmserve_ready") == 1


def test_no_catalog_vetoes_a_rollback(tmp_path):
    store = str(tmp_path / "store")
    good, bad = (fmserve.Model.build(0, [1], [[1]], [name]) for name in ("size", "size=300x250"))
    put_live(good, store)
    put_live(bad, store)
    fmserve.publish_catalog(fmserve.Catalog.of_records([{"id": "x", "size": "300x250"}], "id"), store)

    def serves_the_good_model_alone(server):
        info = server.get("/model").json()
        return (info["version"], info["catalog"]) == (good.version, None) and server.answers("/health/ready")

    with Server(store, cache_dir=tmp_path / "cache") as server:
        assert server.predict(ads=["x"])["version"] == bad.version
        open_store(store).rollback()
        wait_until(lambda: serves_the_good_model_alone(server), "the rollback is served")
        assert "does not suit" in server.get("/model").json()["models"]["default"]["problems"][0]["message"]
