"""The check that the optional `train` extra is installed."""

from importlib.util import find_spec

from fmserve.errors import InputError


def require_train_extra(command: str | None = None) -> None:
    """A command needs the whole extra. Without one, the caller is the Python API, whose tables need only Arrow."""
    if not all(map(find_spec, ("duckdb", "matplotlib", "pyarrow") if command else ("pyarrow",))):
        subject = f"{command} needs" if command else "Tables need"
        raise InputError(f"{subject} the `train` extra. In a checkout of fmserve, run: pip install '.[train]'")
