"""`make bench`: run the chosen sections, print their Markdown, and keep it under reports/."""

import argparse
import platform
import re
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import psutil

from fmserve.cli.terminal import say
from fmserve.errors import FmserveError
from loadtest.bench.forms import FORMS, HABITS, REQUESTS
from loadtest.bench.peer_servers import mosec_batch, pinned_versions
from loadtest.bench.rig import SERVERS, Choices, Rig
from loadtest.bench.sections import (
    batching,
    habits,
    hashing,
    latency,
    loop,
    models,
    networks,
    overload,
    paths,
    peers,
    prediction_log,
    ranking,
    scaling,
    swap,
)
from loadtest.processes import REPORTS, exit_with, positive

SECTIONS = {
    "peers": ("Beside the peers", peers.measure),
    "habits": ("The habits of callers", habits.measure),
    "latency": ("Latency against offered load", latency.measure),
    "batching": ("Batching", batching.measure),
    "models": ("Several models, and the token", models.measure),
    "overload": ("Overload", overload.measure),
    "scaling": ("Ten times the job", scaling.measure),
    "swap": ("Swapping a model under load", swap.measure),
    "ranking": ("Ranking", ranking.measure),
    "networks": ("Networks and field-aware models", networks.measure),
    "hashing": ("Hashed features", hashing.measure),
    "paths": ("The other paths", paths.measure),
    "logging": ("The prediction log", prediction_log.measure),
    "join": ("Joining", loop.measure_join),
}
LISTS = {
    "servers": (SERVERS, "those of `peers` and `latency`. mosec-N has batches of any N"),
    "forms": ((*FORMS, peers.ENCODINGS), "those of `peers` and `hashing`"),
    "habits": (HABITS, "those of `habits`"),
    "networks": (networks.CHOICES, "the models of `networks`, and a server for a generic processor"),
    "paths": (paths.PATHS, "those of `paths`"),
    "requests": (REQUESTS, "those of `peers`, `habits` and `latency`"),
}
PACKAGES = ("fmserve", "uvicorn", "fastapi", "numpy", "numba")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m loadtest.bench",
        description="Measure fmserve on one core, with the load on another. docs/performance.md has the method.",
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)")
    add("--rounds", type=positive, default=5, help="how often each figure is measured (default: 5)")
    add("--seconds", type=positive, default=2, help="the length of one measurement (default: 2)")
    for name, (known, meaning) in LISTS.items():
        add(f"--{name}", type=_names, default=",".join(known), help=f"{meaning} (default: %(default)s)")
    add("--reports", type=Path, default=REPORTS, help="the folder for the tables and the plot (default: reports)")
    options = parser.parse_args()
    for name, (known, _) in {"sections": (SECTIONS, ""), **LISTS}.items():
        for given in getattr(options, name):
            if given not in known and not (name == "servers" and mosec_batch(given)):
                parser.error(f"{given!r} is not one of {', '.join(known)}")
    return options


def _names(text: str) -> list[str]:
    return text.split(",")


def describe_run(options: argparse.Namespace) -> str:
    processor = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    packages = ", ".join([*(f"{name} {version(name)}" for name in PACKAGES), *pinned_versions()])
    return (
        f"{processor[1] if processor else platform.machine()}, {psutil.cpu_count()} CPUs, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB. Python {platform.python_version()}, {packages}.\n"
        f"Rounds: {options.rounds}, of {options.seconds} s. A figure is their median, then the least and the most."
    )


def run(options: argparse.Namespace, folder: Path) -> bool:
    """Whether every section could be measured. A missed target is a result, not a failure."""
    rig = Rig(folder, Choices(*(getattr(options, name) for name in Choices._fields)))
    options.reports.mkdir(parents=True, exist_ok=True)
    path = options.reports / f"{'-'.join(['bench', *options.sections])}.md"
    paragraphs, measured_all = [], True

    def show(paragraph: str) -> None:
        paragraphs.append(paragraph)
        print(paragraph, end="\n\n", flush=True)

    show(describe_run(options))
    for name in options.sections or SECTIONS:
        (title, measure), started = SECTIONS[name], time.monotonic()
        show(f"### {title}")
        try:
            for paragraph in filter(None, measure(rig)):
                show(paragraph)
        except (FmserveError, OSError) as error:
            show(f"**Not measured:** {error}")
            measured_all = False
        path.write_text("\n\n".join(paragraphs) + "\n")
        say(f"{name} took {time.monotonic() - started:.0f} s, and is in {path}\n")
    return measured_all


def main() -> bool:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="fmserve-bench-") as folder:
        return run(options, Path(folder))


if __name__ == "__main__":
    exit_with(main)
