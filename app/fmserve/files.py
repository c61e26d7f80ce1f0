"""Reading and writing users' files."""

import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO


def save_atomically(path: str | os.PathLike[str], write: Callable[[BinaryIO], None]) -> None:
    """Whatever fails, `path` holds either what it held before or the whole new file."""
    target = Path(path)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        partial.unlink(missing_ok=True)
