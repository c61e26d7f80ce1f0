"""The options that `loadtest.run` and the locustfile share. Each is also a variable, such as LOADTEST_P99_MS."""

import argparse
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from loadtest.processes import positive

SCENARIOS = ("single", "auction", "mix", "models")
TOKEN_VARIABLE = "FMSERVE_ADMIN_TOKEN"


class Option(NamedTuple):
    flag: str
    type: Callable[[str], Any]
    default: str
    help: str

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")

    @property
    def variable(self) -> str:
        return f"LOADTEST_{self.name.upper()}"

    def add_to(self, parser: argparse.ArgumentParser, **extra: Any) -> None:
        default = os.environ.get(self.variable) or self.default
        explained = f"{self.help} (default: {self.default})" if self.default else self.help
        parser.add_argument(self.flag, type=self.type, default=default, help=explained, **extra)


MODEL = Option("--model", str, "", "the model that is served: a file, or the store where it is live")
SCENARIO = Option("--scenario", str, "single", "what is sent")
SHARED = (
    Option("--log", str, "", "replay the first rows of this log, in place of rows drawn from the vocabulary"),
    Option("--columns", str, "", "the names of the log's columns, as A,B,…, if it has no header"),
    Option("--ad-fields", str, "", "the fields of an auction's ads, as A,B,… (default: the last quarter)"),
    Option("--candidates", positive, "100", "ads in an auction"),
    Option("--user-rate", positive, "25", "about how many requests a second each user sends"),
    Option("--p99-ms", float, "50", "the latency goal, as locust sees it"),
    Option("--reload-seconds", positive, "2", "in the mix, the time between reloads"),
    Option("--swap-with", str, "", "in the mix, a version in the store of --model to make live at every other reload"),
)
