"""The server's log: one line an event, on standard error."""

import logging
import re
import time

logger = logging.getLogger("fmserve")


def without_controls(text: str) -> str:
    """With an escape for each character that would break the line, reorder it or give the terminal a command."""
    controls = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
    return re.sub(controls, lambda match: repr(match[0])[1:-1], text)


class _OneLine(logging.Formatter):
    """Escapes line breaks and terminal controls, whether they come from a traceback or from a user's text."""

    def format(self, record: logging.LogRecord) -> str:
        return without_controls(super().format(record))


def start_logging() -> None:
    formatter = _OneLine("%(asctime)s.%(msecs)03dZ %(levelname)s [%(process)d] %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logger.setLevel(logging.INFO)
