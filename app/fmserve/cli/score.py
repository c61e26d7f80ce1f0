"""`score`."""

import sys

import msgspec

from fmserve.cli.arguments import ColumnsOption, LabelOption, LogsArgument, ModelArgument, NameOption, split_columns
from fmserve.cli.terminal import say
from fmserve.extras import require_train_extra
from fmserve.store import DEFAULT_NAME


def score(
    model: ModelArgument,
    logs: LogsArgument,
    label: LabelOption = None,
    columns: ColumnsOption = None,
    name: NameOption = DEFAULT_NAME,
) -> None:
    """Print each row's click probability, one a line, as the server would give it. The log needs no label."""
    require_train_extra("Scoring a log")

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
