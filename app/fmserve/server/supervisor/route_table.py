"""A ServingPlan as workers are told it: with each trial's share, and the slots in which the metrics count."""

import time
from collections.abc import Callable
from typing import BinaryIO

from fmserve.models.model import Model
from fmserve.registry.selection import FileKey, Pair, ServingPlan
from fmserve.server.supervisor.slots import Slots
from fmserve.serving.monitoring.counters import DEPLOYMENT_SLOTS, FIELD_SLOTS, METERED_FIELDS, SharedCounters
from fmserve.serving.monitoring.status import DeploymentStatus, RouteStatus, TrialStatus
from fmserve.store import Snapshot

_LONGEST_LABEL = 100


class RouteTable:
    def __init__(self, counters: SharedCounters, file_of: Callable[[FileKey], BinaryIO]) -> None:
        self.by_name: dict[str, RouteStatus] = {}
        self.field_labels: dict[int, tuple[str, str, str]] = {}
        self._counters, self._file_of = counters, file_of
        self._side_slots: Slots[tuple[str, str]] = Slots(DEPLOYMENT_SLOTS)
        self._field_slots: Slots[tuple[str, str, str]] = Slots(FIELD_SLOTS)
        self._fields: dict[str, list[str]] = {}  # Of each served version.

    def update(self, plan: ServingPlan, intent: Snapshot) -> None:
        pairs = {(name, side): pair for name in plan for side, pair in plan[name]._asdict().items() if pair}
        deployments, routes = self._deployments(pairs), {}
        for name, choice in plan.items():
            live, trial = deployments[name, "live"], None
            if choice.trial and (terms := intent.models[name].trial):
                challenger, was = deployments[name, "trial"], self.by_name.get(name)
                if was and was.trial and was.trial.salt == terms.salt:
                    before, since = was.trial.counted_before, was.trial.counted_since
                else:
                    before = self._counters.score_total(live.slot), self._counters.score_total(challenger.slot)
                    since = time.time()
                first_version = (*terms.earlier, terms.version)[0]
                trial = TrialStatus(challenger, terms.share, terms.salt, before, since, first_version)
            routes[name] = RouteStatus(live, trial)
        self.by_name = routes

    def _deployments(self, pairs: dict[tuple[str, str], Pair]) -> dict[tuple[str, str], DeploymentStatus]:
        self._fields = {pair.model.version: self._fields_of(pair.model.version) for pair in pairs.values()}
        labels = {
            (name, side): [(name, side, field) for field in self._fields[pair.model.version]]
            for (name, side), pair in pairs.items()
        }
        field_slots = self._field_slots.assign(dict.fromkeys(label for some in labels.values() for label in some))
        self.field_labels = {slot: label for label, slot in field_slots.items()}
        side_slots = self._side_slots.assign(pairs)
        return {
            side: DeploymentStatus(
                model.version,
                model.published_at,
                catalog.version if catalog else None,
                catalog.published_at if catalog else None,
                side_slots[side],
                tuple(field_slots[label] for label in labels[side]),
                paused.version if paused else None,
            )
            for side, (model, catalog, paused) in pairs.items()
        }

    def _fields_of(self, version: str) -> list[str]:
        if version in self._fields:
            return self._fields[version]
        model = Model.map(self._file_of(FileKey(version)))
        return [field.name[:_LONGEST_LABEL] for field in model.fields(METERED_FIELDS)]
