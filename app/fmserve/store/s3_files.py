"""Users' own files in S3: a model, or the parts of a log."""

import math
import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from fmserve.errors import InputError
from fmserve.files import HISTORY_MARKERS, Progress, is_bookkeeping, refuse_table_with_history
from fmserve.store.s3_bucket import Bucket, DeniedError

if TYPE_CHECKING:
    from obstore import ObjectMeta

_WILDCARD = re.compile(r"[*?\[]")


def is_object(url: str) -> bool:
    return _find_object(Bucket(url)) is not None


def download(url: str, folder: Path, progress: Progress | None = None, changed_since: float = -math.inf) -> list[Path]:
    """Copy an object, all under a prefix, or what a pattern matches, each to `folder`/BUCKET/KEY. Sorted by key.

    Below a prefix, what starts with _ or . is left out: Spark and Hadoop keep their marks and unfinished parts there.
    So is what was last changed before `changed_since`. A copy keeps its object's time.
    """
    bucket = Bucket(url)
    single = _find_object(bucket)
    objects = [single] if single else _find_all(bucket)
    if not objects:
        raise InputError(f"{bucket.url}: no such object that may be read, and none under it or matching it")
    objects = [found for found in objects if found["last_modified"].timestamp() >= changed_since]
    paths, done, total = [], 0, sum(found["size"] for found in objects)
    for found in objects:
        path = folder / bucket.name / found["path"]  # obstore refuses a key that has an empty part, . or ..
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            try:
                with bucket.talking():
                    for part in bucket.read_in_parts(found["path"], found["size"], found["e_tag"]):
                        done += file.write(part)
                        if progress:
                            progress(done, total)
            except FileNotFoundError:
                raise InputError(f"s3://{bucket.name}/{found['path']} was deleted while it was read") from None
        os.utime(path, (found["last_modified"].timestamp(),) * 2)
        paths.append(path)
    return paths


def _find_object(bucket: Bucket) -> "ObjectMeta | None":
    """A policy for `logs/*` denies a look at `logs`. If more than that is denied, the next request will say so."""
    with suppress(FileNotFoundError, DeniedError), bucket.talking():
        return bucket.client.head(bucket.key) if bucket.key else None
    return None


def _find_all(bucket: Bucket) -> list["ObjectMeta"]:
    prefix = (
        bucket.key[: wildcard.start()].rpartition("/")[0] if (wildcard := _WILDCARD.search(bucket.key)) else bucket.key
    )
    pattern = [part for part in bucket.key.split("/") if part]
    with bucket.talking():
        listed = bucket.client.list(prefix or None, chunk_size=1000).collect()
    # An empty object is no table, and is how some tools make a folder show.
    wanted = [found for found in listed if found["size"] and _matches(found["path"].split("/"), pattern)]
    keys = [found["path"] for found in listed] + (_markers_above(bucket, prefix) if wanted else [])
    folders = {folder for found in wanted for folder in PurePosixPath(found["path"]).parents}
    for marker in HISTORY_MARKERS:
        for key in keys:
            if fnmatchcase(f"/{key}", f"*/{marker}") and (table := PurePosixPath(key).parent.parent) in folders:
                refuse_table_with_history(f"s3://{PurePosixPath(bucket.name, table)}", marker)
    return sorted(wanted, key=lambda found: found["path"])


def _markers_above(bucket: Bucket, prefix: str) -> list[str]:
    """The keys that would show a folder above the prefix to be a table with a history, as far as they may be listed."""
    keys = []
    for folder in PurePosixPath(prefix).parents:
        for marker in HISTORY_MARKERS:
            with suppress(DeniedError), bucket.talking():
                found = bucket.client.list_with_delimiter(str((folder / marker).parent))["objects"]
                keys += [each["path"] for each in found]
    return keys


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether the pattern names this key or a folder above it. As in a shell, only ** spans folders."""
    if not pattern:
        return not any(map(is_bookkeeping, parts))
    if not parts:
        return False
    if is_bookkeeping(parts[0]) and not pattern[0].startswith(("_", ".")):
        return False
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
