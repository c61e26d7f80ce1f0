"""`python -m fmserve.server.worker DESCRIPTOR`, as the supervisor runs it."""

import gc
import sys

from fmserve.hiding import hiding_unused_libraries
from fmserve.server.messages import Channel
from fmserve.server.worker.heartbeat import Heartbeat

gc.disable()  # Until all is imported, which makes many objects and no garbage.
channel = Channel(int(sys.argv[1]))
heartbeat = Heartbeat(channel)
heartbeat.start()

with hiding_unused_libraries():
    from fmserve.server.worker.main import main  # This takes seconds, and far longer if it has to compile.

main(channel, heartbeat)
