"""`python -m fmserve.server.worker DESCRIPTOR`, as the supervisor runs it."""

import gc
import sys

gc.disable()  # Until all is imported, which makes many objects and no garbage.

from fmserve.server.worker.main import main  # noqa: E402

main(int(sys.argv[1]))
