"""The samples of real logs. FOLDER has a folder for each, with a train.* and a test.* file."""

import argparse
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from fmserve.tables import open_table

CRITEO_NUMBERS = [f"I{index}" for index in range(1, 14)]


class Log(NamedTuple):
    name: str
    label: str
    numeric: list[str]
    ignore: list[str]
    lists: dict[str, str]
    columns: list[str] | None = None

    def read(self, folder, part):
        """Every cell as text."""
        (path,) = (folder / self.name).glob(f"{part}.*")
        table = open_table(path, self.columns)
        names = [name for name in table.columns if name not in self.ignore]
        return pa.concat_tables(pa.table({name: batch.column(name) for name in names}) for batch in table.batches())


LOGS = {
    log.name: log
    for log in (
        Log("kuairand", "is_click", ["video_duration"], ["time_ms"], {"tag": ","}),
        Log("avazu", "click", [], ["id", "hour"], {}),
        Log("criteo", "label", CRITEO_NUMBERS, [], {}, ["label", *CRITEO_NUMBERS, *(f"C{n}" for n in range(1, 27))]),
        Log("frappe", "label", [], [], {}),
    )
}


def read_arguments(description):
    """The folder, and the logs that the command line chooses."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    arguments = parser.parse_args()
    return arguments.folder, [LOGS[name] for name in arguments.logs]
