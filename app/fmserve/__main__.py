"""The process of the `fmserve` command."""

import sys

from fmserve.cli.main import main


def run() -> None:
    # Where pandas is installed, PyArrow takes half a second to import it, only to ask whether a list is a Series.
    sys.modules.setdefault("pandas", None)  # type: ignore[arg-type]
    main()


if __name__ == "__main__":
    run()
