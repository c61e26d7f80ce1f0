"""What commands show to a person. Messages go to standard error, and results to standard output."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from fmserve.logger import without_controls

# Markup is off because messages quote users' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    """A message may hold a file's name, and so any character."""
    console.print("\n".join(map(without_controls, message.split("\n"))))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """A result, so it goes to standard output."""
    rows = [list(map(without_controls, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def aligned(rows: Mapping[str, str]) -> list[str]:
    """A line for each name, which may be users' text, with what is said of it."""
    names = [name if name.isprintable() else repr(name) for name in rows]
    width = min(max(map(len, names), default=0), 32)
    return [f"{name:<{width}}  {text}" for name, text in zip(names, rows.values(), strict=True)]


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Show a bar, and yield the function that moves it to `done` of `total`. `title` is never users' text."""
    with Progress(*Progress.get_default_columns()[:-1], TimeElapsedColumn(), console=console) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
