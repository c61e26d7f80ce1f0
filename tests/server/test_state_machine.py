"""Seeded sequences of commands and faults against a real server, and a plain account of what it should serve."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

import fmserve
from fmserve.errors import StoreError
from fmserve.store import open_store
from tests.server.stores import put
from tests.servers import Server
from tests.support import wait_until

NAMES = ("default", "cvr")
ROUNDS = 30
ADS = list("abcdef")


@dataclass
class Account:
    """What the successful commands have said of one model, or of the catalog."""

    history: list = field(default_factory=list)
    stored: list = field(default_factory=list)
    held: bool = False
    trial: str | None = None

    @property
    def live(self):
        return self.history[0] if self.history else None

    def make_live(self, version):
        self.history = [version, *(other for other in self.history if other != version)]


class Machine:
    def __init__(self, folder):
        self.folder, self.random = folder, random.Random(0)
        self.stores = {name: open_store(str(folder), "models", name) for name in NAMES}
        self.stores["catalog"] = open_store(str(folder), "catalogs")
        self.accounts = {name: Account() for name in self.stores}
        # A model that takes `size` as a number does not suit a catalog that has a word there.
        self.numeric, self.wordy, self.damaged = set(), set(), set()
        self.index_is_garbled = False
        self.paused = set()
        self.known_as_paused = set()  # Those that every worker has obeyed. No later change may let one through.

    def publish(self, name, activate=True):
        unusual, serial = self.random.random() < 0.4, self.random.random()
        if name == "catalog":
            made = fmserve.Catalog.of_records(
                [{"id": ad, "serial": serial, "size": "300x250" if unusual and ad == "f" else 1} for ad in ADS], "id"
            )
        else:
            made = fmserve.Model.build(serial, [1], [[1]], ["size" if unusual else "size=1"])
        if unusual:
            (self.wordy if name == "catalog" else self.numeric).add(made.version)
        put(made, self.stores[name], keep=1000, activate=activate)
        account, self.index_is_garbled = self.accounts[name], False
        account.stored.append(made.version)
        if activate and not account.held:
            account.make_live(made.version)

    def activate(self, name):
        account = self.accounts[name]
        version = self.random.choice(account.stored[-4:])
        self.stores[name].activate(version)
        account.make_live(version)
        account.held, account.trial, self.index_is_garbled = False, None, False

    def rollback(self, name):
        self.stores[name].rollback()
        account = self.accounts[name]
        account.history = account.history[1:] or account.history
        account.held, account.trial, self.index_is_garbled = True, None, False

    def trial(self, name):
        if name != "catalog":
            self.publish(name, activate=False)
            self.stores[name].start_trial(version := self.accounts[name].stored[-1], 0.5)
            self.accounts[name].trial = version

    def update(self, _):
        changes = [{"id": self.random.choice(ADS[:-1]), "serial": self.random.random()}]
        version = fmserve.update_catalog(fmserve.Catalog.of_records(changes, "id"), self.folder)
        account, self.index_is_garbled = self.accounts["catalog"], False
        if account.live in self.wordy:
            self.wordy.add(version)
        account.stored.append(version)
        account.make_live(version)

    def pause(self, _):
        """Rivals pause two ads and resume a third, all at once."""
        *pausing, resuming = self.random.sample(ADS, 3)
        self.known_as_paused.discard(resuming)
        with ThreadPoolExecutor(3) as pool:
            commands = [pool.submit(fmserve.remove_ads, [ad], self.folder) for ad in pausing]
            for command in [*commands, pool.submit(fmserve.resume_ads, [resuming], self.folder)]:
                command.result()
        self.paused, self.index_is_garbled = self.paused - {resuming} | set(pausing), False

    def damage(self, name):
        self.damaged.add(version := self.accounts[name].stored[-1])
        for path in self.folder.rglob(f"{version}.fm"):
            path.unlink()

    def garble(self, _):
        (self.folder / "models/index.json").write_text("garbled")
        self.index_is_garbled = True

    def act(self):
        steps = [
            self.publish,
            self.activate,
            self.rollback,
            self.trial,
            self.update,
            self.pause,
            self.damage,
            self.garble,
        ]
        (step,) = self.random.choices(steps, [8, 5, 4, 2, 2, 4, 2, 0.5])
        with suppress(StoreError):  # A command that fails has changed nothing.
            step(self.random.choice(list(self.stores)))

    def suits(self, model, catalog):
        return not (model in self.numeric and catalog in self.wordy)

    def serves_just_the_unpaused(self, worker, name):
        """With whichever catalog it has, and on whichever side of a trial."""
        expected = [ad for ad in ADS if ad not in self.paused]
        for unit in range(2):
            request = {"model": name, "unit": unit, "features": {}}
            ranked = worker.post("/rank", json=request).json().get("ads", ["no catalog"])
            scores = worker.post("/predict", json=request | {"ads": ADS}).json().get("p_click", [])
            scored = [ad for ad, p in zip(ADS, scores, strict=False) if p]
            assert self.known_as_paused.isdisjoint(ranked + scored)
            if sorted(ranked) != expected or scored != expected:
                return False
        return True

    def is_obeyed_by(self, worker):
        """Whether a worker serves what it should, or says why not, with a reason that is true."""
        info = worker.get("/model").json()
        excuses = {(problem["kind"], problem["model"]) for problem in info["problems"]}
        if self.index_is_garbled:
            return ("index", None) in excuses
        catalog = self.accounts["catalog"].live
        for name in NAMES:
            account, served = self.accounts[name], info["models"][name]
            version, its_catalog = served["version"], served["catalog"] and served["catalog"]["version"]
            trial = served["trial"] and served["trial"]["version"]
            assert self.suits(version, its_catalog)
            scored_by = worker.post("/predict", json={"model": name, "features": {"size": 1}}).json()["version"]
            agrees = [
                scored_by in (version, trial) and served["held"] == account.held,
                version == account.live or (account.live in self.damaged and ("model", name) in excuses),
                its_catalog == catalog
                or (catalog in self.damaged and ("catalog", None) in excuses)
                or (not self.suits(version, catalog) and ("catalog", name) in excuses),
                its_catalog is None or self.serves_just_the_unpaused(worker, name),
                trial == account.trial
                or (
                    trial is None
                    and (account.trial in self.damaged or not self.suits(account.trial, its_catalog))
                    and ("trial", name) in excuses
                ),
            ]
            if not all(agrees):
                return False
        return True


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("store"))
    for name in machine.stores:
        machine.publish(name)
    with Server(machine.folder, "--workers", 2) as server:
        yield machine, server


@pytest.mark.parametrize("seed", [1, 2])
def test_every_working_worker_serves_what_the_last_command_said(running, seed):
    machine, server = running
    machine.random.seed(seed)
    faults = dict(zip(sorted(machine.random.sample(range(ROUNDS), 2)), ["kill", "suspend"], strict=True))
    with server.client_of_each_worker() as clients:
        for round_number in range(ROUNDS):
            for _ in range(machine.random.randint(1, 4)):
                machine.act()
            if (fault := faults.get(round_number)) and len(clients) < 2:
                clients.refresh()
            if fault:
                getattr(victim := machine.random.choice(list(clients)), fault)()
                clients.pop(victim).close()
            for client in clients.values():
                wait_until(lambda client=client: machine.is_obeyed_by(client), f"round {round_number} is obeyed")
            if not machine.index_is_garbled:
                machine.known_as_paused = set(machine.paused)
        clients.refresh()
        for client in clients.values():
            wait_until(lambda client=client: machine.is_obeyed_by(client), "replacements obey too")
    assert "Traceback" not in server.log
