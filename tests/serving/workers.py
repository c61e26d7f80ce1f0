"""A worker's state and batcher in this process, with no HTTP."""

import asyncio
import json
import math
import os
import time
from collections import namedtuple

from fmserve.ranking.ad_table import AdTable, build_table
from fmserve.server.http.protocols.predict_codec import PREDICT
from fmserve.server.http.replies import read_reply, refusal
from fmserve.serving.batcher import Batcher
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.deployment import Deployment
from fmserve.serving.jobs import Job, Target
from fmserve.serving.monitoring.counters import SharedCounters, create_shared_file
from fmserve.serving.monitoring.status import Status
from fmserve.serving.routing import Route, Routing
from fmserve.serving.settings import Settings
from fmserve.serving.state import WorkerState

ReadReply = namedtuple("ReadReply", "status headers content")


class Caller:
    reply, is_gone, deadline = None, False, math.inf

    def __init__(self, body, codec=PREDICT):
        self.body, self.codec = json.dumps(body).encode(), codec

    def respond(self, reply):
        assert self.reply is None
        self.reply, self.answered_at = ReadReply(*read_reply(reply)), time.monotonic_ns()
        return True

    def refuse(self, error):
        self.respond(refusal(error))

    @property
    def json(self):
        return json.loads(self.reply.content)


def deploy(model, name="default", catalog=None):
    return Deployment(name, model, catalog, catalog and AdTable.of(build_table(model, catalog)), [])


def serving(*routes, unavailable=(), **settings):
    """Each route is a Route, or a Deployment without a trial."""
    descriptor = create_shared_file(1)
    state = WorkerState(Settings(**settings), SharedCounters(descriptor, 0), Status(store="test"))
    os.close(descriptor)
    swap(state, *routes, unavailable=unavailable)
    return state


def swap(state, *routes, unavailable=()):
    routes = [route if isinstance(route, Route) else Route(route) for route in routes]
    routing = Routing({route.live.name: route for route in routes}, dict(unavailable))
    state.data_plane = DataPlane(routing, state.settings.batch_rows, state.counters.on_loop)


def run(state, callers, after_turn=None):
    """Returns how many turns of the event loop it took. No turn sleeps, so a timer would show as thousands."""

    async def submit_all():
        batcher, turns, deadline = Batcher(state), 0, time.monotonic() + 60
        targets, now = {one.codec: Target(one.codec) for one in callers}, time.monotonic()
        batcher.submit([Job(one, targets[one.codec], one.body, 0, now, now, one.deadline) for one in callers])
        while not all(caller.reply for caller in callers):
            assert time.monotonic() < deadline
            await asyncio.sleep(0)
            turns += 1
            if after_turn:
                after_turn(turns)
        return turns

    return asyncio.run(submit_all())


def ask(state, body, codec=PREDICT):
    run(state, [caller := Caller(body, codec)])
    return caller
