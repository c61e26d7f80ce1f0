"""A store in Redis. A file is a row of chunks, uploaded under keys that expire and renamed by one atomic script."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis import exceptions

from fmserve.errors import StoreError, StoreUnreachableError
from fmserve.logger import logger
from fmserve.store import index
from fmserve.store.backend import CHUNK_SIZE, MAY_HAVE_COMMITTED, Commit, DamagedError, NotReplicatedError
from fmserve.store.index import SERIES_PATTERN, VERSION_PATTERN, Release, Section, Series, Snapshot, StoredFile
from fmserve.store.redis_clients import Clients
from fmserve.store.redis_url import read_url

UPLOAD_LEASE_SECONDS = 60  # How long a dead publisher's chunks stay. A living one renews them.
REPLICA_PATIENCE_SECONDS = 10
HEADROOM_BYTES = 2 * 2**20  # For Redis's buffers during an upload.
_MOST_KEYS = 3900  # In one command. ElastiCache Serverless takes 3,999 arguments.

# KEYS are the index, its spare, the pairs to rename, any stamp, and then those to clear. ARGV has the expected index,
# the new one, the number of keys in the pairs, the stamp's value or '', and the keys past _MOST_KEYS, between spaces.
# A full Redis refuses a script only at its first write, and only if that one takes memory: opening with PERSIST lets a
# rollback through.
_COMMIT = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 'rival' end
local KEYS = {unpack(KEYS)}
for key in string.gmatch(ARGV[5], '%S+') do KEYS[#KEYS + 1] = key end
local stamps = ARGV[4] == '' and 0 or 1
local last = 2 + tonumber(ARGV[3])
for n = 3, last, 2 do
    if redis.call('EXISTS', KEYS[n]) == 0 then return 'lost' end
end
redis.call('PERSIST', KEYS[1])
for n = 3, last, 2 do
    redis.call('RENAME', KEYS[n], KEYS[n + 1])
    redis.call('PERSIST', KEYS[n + 1])
end
for n = 1, 2 do redis.call('SET', KEYS[n], ARGV[2]) end
if stamps == 1 then redis.call('SET', KEYS[last + 1], ARGV[4]) end
for n = last + stamps + 1, #KEYS do redis.call('UNLINK', KEYS[n]) end
return 'done'
"""


class RedisBackend:
    default_keep = 4
    poll_seconds = 0.25

    def __init__(self, location: str) -> None:
        self._url = url = read_url(location)
        self.name = url.name
        self.identity = url.name.replace("rediss", "redis", 1) if url.name.startswith("rediss") else url.name
        self._prefix = f"{{{url.prefix}}}" if url.topology == "cluster" else url.prefix  # A hash tag: one slot for all.
        self._clients = Clients(url)

    def read_index(self, section: Section = "models", *, spare: bool = False) -> bytes | None:
        return self._get(self._index_key(section, spare))

    def has_vanished(self) -> bool:
        return False

    def why_stale(self) -> str | None:
        with self._talking():
            if _info(self._clients.reader, "replication").get("master_link_status", "up") == "up":
                return None
        return f"{self.name} is a replica whose link to its primary is down, so it may lack the newest changes"

    def read(self, file: StoredFile) -> Iterator[bytes]:
        for n, key in enumerate(self._chunk_keys(file)):
            chunk = self._get(key) or b""
            self._check_chunk(file.release, n, len(chunk))
            yield chunk

    def fingerprint(self, file: StoredFile) -> str:
        *lengths, stamp = self._ask_all(
            [*(("STRLEN", key) for key in self._chunk_keys(file)), ("GET", self._stamp(file))]
        )
        for n, length in enumerate(lengths):
            self._check_chunk(file.release, n, length)
        return str((stamp or b"").decode(errors="replace"))

    def list_files(self) -> list[StoredFile]:
        ours = re.compile(rf"{re.escape(self._prefix)}:({SERIES_PATTERN}):version:({VERSION_PATTERN}):\d+")
        with self._talking():
            keys = {key.decode(errors="replace") for key in self._clients.writer.scan_iter(f"{self._prefix}:*", 2000)}
        chunks = [match for key in keys if (match := ours.fullmatch(key))]
        sizes: dict[tuple[str, str], int] = defaultdict(int)
        for chunk, length in zip(chunks, self._ask_all([("STRLEN", chunk[0]) for chunk in chunks]), strict=True):
            sizes[chunk[1], chunk[2]] += length
        now = round(time.time(), 3)  # Redis does not record when a key was written.
        return [StoredFile(Series.at(path), Release(version, size, "", now)) for (path, version), size in sizes.items()]

    @contextmanager
    def upload(self, file: StoredFile, chunks: Iterable[bytes]) -> Iterator[None]:
        self._require_room(file.release.size)
        keys = self._upload_keys(file)
        try:
            renewed = time.monotonic()
            for n, chunk in enumerate(chunks):
                with self._talking():
                    self._clients.writer.set(keys[n], chunk, ex=UPLOAD_LEASE_SECONDS)
                if time.monotonic() - renewed > UPLOAD_LEASE_SECONDS / 4:
                    renewed = time.monotonic()
                    self._ask_all([("EXPIRE", key, UPLOAD_LEASE_SECONDS) for key in keys[: n + 1]])
            yield
        finally:
            with suppress(redis.RedisError):  # They expire in any case.
                for start in range(0, len(keys), _MOST_KEYS):
                    self._clients.reader.unlink(*keys[start : start + _MOST_KEYS])

    def commit(self, commit: Commit) -> bool:
        keys = [self._index_key("models", spare) for spare in (False, True)]
        arguments: list[bytes | str | int] = [commit.expected or b"", index.encode(commit.new), 0, ""]
        if file := commit.arrival:
            pairs = [key for pair in zip(self._upload_keys(file), self._chunk_keys(file), strict=True) for key in pair]
            keys += [*pairs, self._stamp(file)]
            arguments[2:] = len(pairs), file.release.upload
        keys += self._keys(commit.old) - self._keys(commit.new)
        keys += [self._index_key("catalogs", spare) for spare in (False, True)]
        keys, further_keys = keys[:_MOST_KEYS], " ".join(keys[_MOST_KEYS:])

        # WAIT counts from the last write on its own connection.
        with self._talking(), self._clients.writer.client() as connection:
            replicas = _replicas_to_wait_for(connection)
            with self._talking(when_cut_off=MAY_HAVE_COMMITTED):
                reply = connection.eval(_COMMIT, len(keys), *keys, *arguments, further_keys)
            if reply == b"done" and replicas:
                _wait_for_replicas(connection, replicas)
        if reply == b"done" and replicas is None:
            logger.warning(
                "warning: %s does not let this user run INFO and WAIT, so no replica was waited for, and a failover "
                "could undo the change. If it has those commands, give the user +info +wait",
                self.name,
            )
        if reply == b"lost":
            raise StoreError(
                f"{self.name} lost part of the upload: Redis is short of memory, was restarted or failed over, "
                f"or the upload stalled for {UPLOAD_LEASE_SECONDS} s. Nothing was changed"
            )
        return bool(reply == b"done")

    def close(self) -> None:
        self._clients.close()

    def _get(self, key: str) -> bytes | None:
        with self._talking():
            value: bytes | None = self._clients.reader.get(key)
        return value

    def _ask_all(self, commands: list[tuple[Any, ...]]) -> list[Any]:
        with self._talking():
            pipeline = self._clients.reader.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

    def _index_key(self, section: Section, spare: bool) -> str:
        return f"{self._prefix}:{section}:index{':spare' if spare else ''}"

    def _stamp(self, file: StoredFile) -> str:
        return f"{self._prefix}:{file.series.path}:version:{file.release.version}:stamp"

    def _chunk_keys(self, file: StoredFile) -> list[str]:
        stem = f"{self._prefix}:{file.series.path}:version:{file.release.version}"
        return [f"{stem}:{n}" for n in range(_count_chunks(file.release))]

    def _upload_keys(self, file: StoredFile) -> list[str]:
        stem = f"{self._prefix}:{file.series.path}:upload:{file.release.upload}"
        return [f"{stem}:{n}" for n in range(_count_chunks(file.release))]

    def _keys(self, snapshot: Snapshot) -> set[str]:
        return {key for file in snapshot.files() for key in (self._stamp(file), *self._chunk_keys(file))}

    def _require_room(self, size: int) -> None:
        """Under an allkeys policy Redis never says that it is full: it would evict the live model to take this one."""
        with self._talking():
            memory = _info(self._clients.reader, "memory")
        limit, used = memory.get("maxmemory", 0), memory.get("used_memory", 0)
        evicts_versions = memory.get("maxmemory_policy", "").startswith("allkeys")
        if limit and evicts_versions and used + size * 1.01 + HEADROOM_BYTES > limit:
            raise self._full(f"{used:,} of {limit:,} bytes are used, and {size:,} more would evict stored versions")

    def _full(self, detail: str) -> StoreError:
        return StoreError(
            f"{self.name} is out of memory ({detail}). Nothing was changed. Raise its maxmemory, "
            "or clear old versions by publishing the live one again with a lower --keep"
        )

    def _check_chunk(self, release: Release, n: int, length: int) -> None:
        wanted = min(CHUNK_SIZE, release.size - n * CHUNK_SIZE)
        if length != wanted:
            fault = "truncated" if length < wanted else "too long"
            cause = f"{fault}, {length:,} bytes in place of {wanted:,}" if length else "missing"
            raise DamagedError(self.name, release, f"chunk {n + 1} of {_count_chunks(release)} is {cause}")

    @contextmanager
    def _talking(self, when_cut_off: str = "") -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            self._clients.doubt_primary()
            raise self._explain(error, when_cut_off) from None

    def _explain(self, error: Exception, when_cut_off: str) -> StoreError:
        match error:
            case exceptions.AuthenticationError() | exceptions.NoPermissionError():
                return StoreUnreachableError(f"{self.name} denied access: {error}")
            case exceptions.ConnectionError() | exceptions.TimeoutError() | exceptions.InvalidResponse() | OSError():
                cause = f"{str(error).rstrip('.')}. {when_cut_off}".removesuffix(". ")
                return StoreUnreachableError(f"{self.name} is unreachable: {cause}")
            case exceptions.OutOfMemoryError():
                return self._full("it has reached maxmemory")
            case exceptions.MasterDownError():
                return StoreUnreachableError(f"{self.name} is a replica whose link to its primary is down")
            case exceptions.ReadOnlyError() if not self._url.topology:
                return StoreError(f"{self.name} is a read-only replica: make changes on its primary")
            case (
                exceptions.ReadOnlyError()
                | exceptions.AskError()
                | exceptions.TryAgainError()
                | exceptions.ClusterError()
            ) if self._url.topology:
                return StoreUnreachableError(f"{self.name} is failing over or moving its keys ({error}). Try again")
        return StoreError(self._suggest_url() or f"{self.name}: {error}")

    def _suggest_url(self) -> str | None:
        """For a sentinel or a cluster's node that was taken for a plain Redis."""
        if self._url.topology or not self._url.addresses:
            return None
        scheme, address = self.name.partition("://")[0], self._url.addresses[0]
        with suppress(redis.RedisError, OSError):
            server = _info(self._clients.reader, "server")
            mode = server.get("redis_mode") or server.get("server_mode")  # The second is Valkey's.
            if mode == "cluster":
                return f"{address} is a node of a Redis Cluster. Give the store as {scheme}+cluster://{address}"
            if mode == "sentinel":
                services = list(self._clients.reader.sentinel_masters())
                service = services[0] if len(services) == 1 else "SERVICE"
                return f"{address} is a sentinel. Give the store as {scheme}+sentinel://{address}/{service}"
        return None


def _count_chunks(release: Release) -> int:
    return -(-release.size // CHUNK_SIZE)


def _info(client: Any, section: str) -> dict[str, Any]:
    try:
        return dict(client.info(section))
    except exceptions.ResponseError:  # An ACL may forbid INFO.
        return {}


def _replicas_to_wait_for(connection: Any) -> int | None:
    """None if that cannot be done. It is tried before a change, so that a WAIT which fails after it is a true fault."""
    replicas: int | None = _info(connection, "replication").get("connected_slaves")
    try:
        if replicas:
            connection.wait(0, 1)
    except exceptions.ResponseError:
        return None
    return replicas


def _wait_for_replicas(connection: Any, replicas: int) -> None:
    """In short waits, none of which outlasts the socket's timeout."""
    deadline = time.monotonic() + REPLICA_PATIENCE_SECONDS
    try:
        while (confirmed := connection.wait(replicas, 100)) < replicas:
            if time.monotonic() > deadline:
                raise NotReplicatedError(
                    f"only {confirmed} of its {replicas} replica(s) had it after {REPLICA_PATIENCE_SECONDS} s"
                )
    except (redis.RedisError, OSError) as error:
        raise NotReplicatedError(f"its replicas did not confirm it ({str(error).rstrip('.')})") from None
