"""`python -m fmserve.server.worker DESCRIPTOR`, as the supervisor runs it."""

import gc
import sys

from fmserve.server.messages import Channel
from fmserve.server.worker.heartbeat import Heartbeat

gc.disable()  # Until all is imported, which makes many objects and no garbage.
channel = Channel(int(sys.argv[1]))
heartbeat = Heartbeat(channel)
heartbeat.start()

# This takes seconds, and far longer if it has to compile, so the heartbeat must be running by now.
from fmserve.server.worker.main import main  # noqa: E402

main(channel, heartbeat)
