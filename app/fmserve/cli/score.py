"""`score`."""

import ctypes
import platform
import sys

import msgspec

from fmserve.cli.arguments import ColumnsOption, LabelOption, LogsArgument, ModelArgument, NameOption, split_columns
from fmserve.cli.terminal import say
from fmserve.extras import require_train_extra
from fmserve.store import DEFAULT_NAME

_MALLOC_TRIM_THRESHOLD, _MALLOC_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """glibc would give each batch's arrays back to the system, which then has to clear them for the next batch."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_MALLOC_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_MALLOC_TRIM_THRESHOLD, 256 << 20)


def score(
    model: ModelArgument,
    logs: LogsArgument,
    label: LabelOption = None,
    columns: ColumnsOption = None,
    name: NameOption = DEFAULT_NAME,
) -> None:
    """Print each row's click probability, one a line, as the server would give it. The log needs no label."""
    require_train_extra("Scoring a log")
    keep_freed_memory()

    from fmserve.evaluation.log_scorer import LogScorer, open_log, scored_batches
    from fmserve.registry.publishing import load_model

    loaded = load_model(model, name)
    table = open_log(logs, split_columns(columns), loaded)
    if label is not None:
        table.expect_labels()
    scorer = LogScorer(loaded, table)
    for _, (p,) in scored_batches(table, [scorer]):
        # msgspec writes the same shortest digits as `repr`, several times faster.
        sys.stdout.write(msgspec.json.Encoder().encode_lines(p.tolist()).decode())
        sys.stdout.flush()
    for remark in scorer.remarks():
        say(remark)
