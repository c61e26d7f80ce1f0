"""`python -m fmserve.server.worker DESCRIPTOR`, as the supervisor runs it."""

import sys

from fmserve.server.messages import Channel
from fmserve.server.worker.heartbeat import Heartbeat

channel = Channel(int(sys.argv[1]))
heartbeat = Heartbeat(channel)
heartbeat.start()

from fmserve.server.worker.main import main  # noqa: E402  This takes seconds, and far longer if it has to compile.

main(channel, heartbeat)
