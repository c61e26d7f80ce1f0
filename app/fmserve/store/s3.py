"""A store in S3. Each upload has a key of its own and never changes, and one conditional write of the index commits."""

import random
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from obstore import exceptions

from fmserve.errors import StoreError, StoreUnreachableError
from fmserve.logger import logger
from fmserve.store import index
from fmserve.store.backend import MAY_HAVE_COMMITTED, Commit, DamagedError, check_size
from fmserve.store.index import SERIES_PATTERN, VERSION_PATTERN, Release, Section, Series, StoredFile
from fmserve.store.s3_bucket import PART_BYTES, PARTS_AT_ONCE, Bucket, cause_of

if TYPE_CHECKING:
    from obstore import ObjectMeta, PutMode

ABANDONED_AFTER = timedelta(days=1)  # Until then, a file that the index omits may be a rival's, about to be committed.
_RETRY_PAUSES, _RETRY_SECONDS = (0.1, 0.3, 1, 2), 30
_FILE_NAME = re.compile(rf"({VERSION_PATTERN})-([0-9a-f]{{16}})\.fm")
_LASTING_FAULT = re.compile(r"status code: (?:501|3\d\d|4(?!08|29)\d\d) (?!.*RequestTimeout)", re.DOTALL)
_CONDITION_FAILED = exceptions.PreconditionError, exceptions.AlreadyExistsError  # AWS answers a close race with 409.


class S3Backend:
    default_keep = 24
    poll_seconds = 1.0  # Each request costs money.

    def __init__(self, location: str) -> None:
        self._bucket = bucket = Bucket(location)
        self.name = bucket.url
        self.identity = f"{bucket.endpoint} {bucket.url}".strip()
        self._root = f"{bucket.key}/".lstrip("/")
        self._index, self._spare = f"{self._root}models/index.json", f"{self._root}models/index.spare.json"
        self._mark_of_use = f"{self._root}models/index.existed"
        self._last_read: tuple[bytes | None, str | None] = None, None  # The index, and its ETag.
        self._seen_whole: set[str] = set()  # Keys of files.
        self._maybe_committed: set[str] = set()  # Keys of files.
        self._honours_conditions = False

    def read_index(self, section: Section = "models", *, spare: bool = False) -> bytes | None:
        if section == "catalogs":
            return None  # Format 1 was never stored in S3.
        known, e_tag = (None, None) if spare else self._last_read
        with suppress(FileNotFoundError), self._bucket.talking():
            try:
                reply = self._bucket.quick_client.get(
                    self._spare if spare else self._index, options={"if_none_match": e_tag} if e_tag else None
                )
            except exceptions.NotModifiedError:
                return known
            e_tag = reply.meta["e_tag"]
            stored = reply.bytes().to_bytes()
            if not spare:
                self._last_read = stored, e_tag
            return stored
        return None

    def has_vanished(self) -> bool:
        return False

    def why_stale(self) -> None:
        """S3 answers a read with the last write."""

    def read(self, file: StoredFile) -> Iterator[bytes]:
        with self._reading(file):
            found = self._bucket.client.head(self._key(file))
            check_size(self.name, file.release, found["size"])
            yield from self._bucket.read_in_parts(self._key(file), found["size"], found["e_tag"])

    def fingerprint(self, file: StoredFile) -> str:
        """Asks only once about each file, so that a server's polling stays at one request however many it serves."""
        if (key := self._key(file)) not in self._seen_whole:
            with self._reading(file):
                check_size(self.name, file.release, self._bucket.quick_client.head(key)["size"])
            self._seen_whole.add(key)
        return file.release.upload

    def list_files(self) -> list[StoredFile]:
        with suppress(FileNotFoundError), self._bucket.talking():
            # In a store that never had an index, a file is a rival's first upload, not a version that was lost.
            self._bucket.client.head(self._mark_of_use)
            folders = self._bucket.client.list_with_delimiter(self._root or None)["common_prefixes"]
            paths = [folder.rpartition("/")[2] for folder in folders]
            all_series = [Series.at(path) for path in paths if re.fullmatch(SERIES_PATTERN, path)]
            return [file for series in all_series for file, _ in self._list(series)]
        return []

    @contextmanager
    def upload(self, file: StoredFile, chunks: Iterable[bytes]) -> Iterator[None]:
        self._require_conditions()
        key = self._key(file)
        try:
            with self._bucket.talking(when_cut_off="Nothing was changed"):
                content = iter(chunks) if file.release.size > PART_BYTES else b"".join(chunks)
                self._bucket.client.put(key, content, chunk_size=PART_BYTES, max_concurrency=PARTS_AT_ONCE)
            yield
        finally:
            if key not in self._maybe_committed:
                with self._tidying(f"delete {key}"):
                    self._bucket.quick_client.delete(key)

    def commit(self, commit: Commit) -> bool:
        self._require_conditions()
        expected, (known, e_tag) = commit.expected, self._last_read
        if expected not in (None, known):
            return False  # Another thread has read a newer one.
        encoded = index.encode(commit.new)
        arrivals = {self._key(commit.arrival)} if commit.arrival else set()
        self._maybe_committed |= arrivals
        if not self._write_index(encoded, "create" if expected is None else {"e_tag": e_tag}):
            self._maybe_committed -= arrivals
            time.sleep(random.uniform(0, 0.1))  # So that rivals do not meet again.
            return False
        with self._tidying("write the spare copy of the index"):
            self._write_spare(encoded)
            if not commit.old.generation:
                self._bucket.client.put(self._mark_of_use, b"")
        with self._tidying("delete the versions that it no longer keeps"):
            self._clear(commit)
        return True

    def close(self) -> None:
        """obstore's connections end with their clients."""

    def _key(self, file: StoredFile) -> str:
        return f"{self._root}{file.series.path}/versions/{file.release.version}-{file.release.upload}.fm"

    def _list(self, series: Series) -> Iterator[tuple[StoredFile, "ObjectMeta"]]:
        for found in self._bucket.client.list_with_delimiter(f"{self._root}{series.path}/versions")["objects"]:
            if name := _FILE_NAME.fullmatch(found["path"].rpartition("/")[2]):
                release = Release(name[1], found["size"], "", found["last_modified"].timestamp(), upload=name[2])
                yield StoredFile(series, release), found

    def _write_index(self, encoded: bytes, condition: "PutMode") -> bool:
        """False only if it was certainly not written: a rollback that is decided again would go back twice."""
        try:
            with self._bucket.talking(when_cut_off=MAY_HAVE_COMMITTED):
                is_written = self._put_if(self._index, encoded, condition)
            if is_written is None:
                raise StoreUnreachableError(
                    f"{self.name} failed during a write, and has been changed by someone since. {MAY_HAVE_COMMITTED}"
                )
            return is_written
        except StoreUnreachableError:
            with suppress(StoreError):
                if self.read_index() == encoded:  # Only the reply was lost.
                    return True
            raise

    def _put_if(self, key: str, content: bytes, condition: "PutMode") -> bool | None:
        """Sent again after a server's error or a lost reply. None if it was refused then, perhaps for its own write."""
        pauses, give_up_at = iter(_RETRY_PAUSES), time.monotonic() + _RETRY_SECONDS
        refused: bool | None = False
        while True:
            try:
                self._bucket.client_without_retries.put(key, content, mode=condition)
                return True
            except _CONDITION_FAILED:
                return refused
            except exceptions.GenericError as error:
                pause, refused = next(pauses, None), None
                if pause is None or time.monotonic() > give_up_at or _LASTING_FAULT.search(str(error)):
                    raise
                time.sleep(pause * random.uniform(0.5, 1))

    def _write_spare(self, encoded: bytes) -> None:
        """Rivals' writes may arrive in any order, so each goes on until it has written the newest index."""
        written, newest = None, encoded
        while newest != written:
            self._bucket.client.put(self._spare, newest)
            written, newest = newest, self.read_index() or newest

    def _clear(self, commit: Commit) -> None:
        unwanted = set(map(self._key, commit.old.files()))
        if commit.arrival:
            times = {self._key(file): found["last_modified"] for file, found in self._list(commit.arrival.series)}
            if now := times.get(self._key(commit.arrival)):  # By the service's clock, not this machine's.
                unwanted |= {key for key, written in times.items() if now - written > ABANDONED_AFTER}
        for key in unwanted - set(map(self._key, commit.new.files())):
            with suppress(FileNotFoundError):  # A rival came first.
                self._bucket.client.delete(key)

    @contextmanager
    def _tidying(self, what: str) -> Iterator[None]:
        """For a step that a change stands without. A later change tries it again."""
        try:
            with suppress(FileNotFoundError), self._bucket.talking():
                yield
        except StoreError as error:
            logger.warning("warning: the store could not %s: %s", what, error)

    def _require_conditions(self) -> None:
        """Some services take a conditional write for a plain one. Two publishers would then undo each other."""
        if self._honours_conditions:
            return
        key, fault = f"{self._root}models/index.probe", None
        with self._bucket.talking():
            try:
                if self._put_if(key, b"", "create") and self._put_if(key, b"", "create"):
                    fault = "it ignores If-None-Match"
                elif self._put_if(key, b"", {"e_tag": f'"{"0" * 32}"'}):
                    fault = "it ignores If-Match"
            except exceptions.GenericError as error:
                if "501 Not Implemented" not in str(error):
                    raise
                fault = cause_of(error)
        if fault:
            raise StoreError(f"{self.name} cannot be a store, which needs conditional writes: {fault}")
        self._honours_conditions = True

    @contextmanager
    def _reading(self, file: StoredFile) -> Iterator[None]:
        try:
            with self._bucket.talking():
                yield
        except FileNotFoundError:
            raise DamagedError(self.name, file.release, "its file is missing") from None
