"""A section in Redis. A file is a row of chunks, uploaded under keys that expire and renamed by one atomic script."""

import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from fmserve.errors import StoreError, StoreUnreachableError
from fmserve.store import index
from fmserve.store.backend import CHUNK_SIZE, DamagedError, FinishedUpload, Section
from fmserve.store.index import VERSION_PATTERN, Release, State
from fmserve.store.redis_url import read_url

READ_TIMEOUT_SECONDS = 2
WRITE_TIMEOUT_SECONDS = 20  # A write may wait for Redis's own disk.
UPLOAD_LEASE_SECONDS = 60  # How long a dead publisher's chunks stay. A living one renews them.
HEADROOM_BYTES = 2 * 2**20  # For Redis's buffers during an upload.

# A script, because a server calls this every second and a reply for each chunk would keep its interpreter busy.
_FINGERPRINT = """
local stem, size, chunk_size = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
for n = 0, math.ceil(size / chunk_size) - 1 do
    local length = redis.call('STRLEN', stem .. n)
    if length ~= math.min(chunk_size, size - n * chunk_size) then return {n, length} end
end
return redis.call('GET', KEYS[1]) or ''
"""

# KEYS: the index, its spare, then the keys to clear. A full Redis refuses a script only at its first write, and only
# if that one takes memory: opening with PERSIST lets a rollback through.
_COMMIT = """
local expected, new, upload, stem, chunks = ARGV[1], ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
if (redis.call('GET', KEYS[1]) or '') ~= expected then return 'rival' end
for n = 0, chunks - 1 do
    if redis.call('EXISTS', upload .. n) == 0 then return 'lost' end
end
redis.call('PERSIST', KEYS[1])
for n = 0, chunks - 1 do
    redis.call('RENAME', upload .. n, stem .. n)
    redis.call('PERSIST', stem .. n)
end
if upload ~= '' then redis.call('SET', stem .. 'stamp', upload) end
redis.call('SET', KEYS[1], new)
redis.call('SET', KEYS[2], new)
for n = 3, #KEYS do redis.call('UNLINK', KEYS[n]) end
return 'done'
"""


class RedisBackend:
    default_keep = 4

    def __init__(self, location: str, section: Section) -> None:
        url = read_url(location)
        self.name = url.name
        self.identity = url.name.replace("rediss://", "redis://", 1)
        self._section = f"{url.prefix}:{section}:"
        self._index = f"{self._section}index"
        self._spare = f"{self._section}index:spare"
        self._reader = _client(url.connection, READ_TIMEOUT_SECONDS)
        self._writer = _client(url.connection, WRITE_TIMEOUT_SECONDS)

    def read_index(self, *, spare: bool = False) -> bytes | None:
        return self._get(self._spare if spare else self._index)

    def read(self, release: Release) -> Iterator[bytes]:
        for n in range(_count_chunks(release.size)):
            chunk = self._get(f"{self._stem(release)}{n}") or b""
            if len(chunk) != min(CHUNK_SIZE, release.size - n * CHUNK_SIZE):
                raise self._bad_chunk(release, n, len(chunk))
            yield chunk

    def fingerprint(self, release: Release) -> str:
        stem = self._stem(release)
        with self._talking():
            reply = self._reader.eval(_FINGERPRINT, 1, f"{stem}stamp", stem, release.size, CHUNK_SIZE)
        if isinstance(reply, list):
            raise self._bad_chunk(release, *reply)
        return str(reply.decode(errors="replace"))

    @contextmanager
    def upload(self, chunks: Iterable[bytes], size: int) -> Iterator[str]:
        self._require_room(size)
        stem = f"{self._section}upload:{secrets.token_hex(8)}:"
        keys: list[str] = []
        try:
            renewed = time.monotonic()
            for n, chunk in enumerate(chunks):
                keys.append(f"{stem}{n}")
                with self._talking():
                    self._writer.set(keys[-1], chunk, ex=UPLOAD_LEASE_SECONDS)
                    if time.monotonic() - renewed > UPLOAD_LEASE_SECONDS / 4:
                        renewed = time.monotonic()
                        self._renew(keys)
            yield stem
        finally:
            if keys:
                with suppress(redis.RedisError):  # They expire in any case.
                    self._reader.unlink(*keys)

    def commit(self, expected: bytes | None, old: State, new: State, arrival: FinishedUpload | None) -> bool:
        move = ("", "", 0)
        if arrival:
            move = (arrival.upload, self._stem(arrival.release), _count_chunks(arrival.release.size))
        with self._talking(when_cut_off="The change may have been made: `fmserve versions` tells"):
            # With no index to go by, only a scan finds the chunks that a lost one left behind.
            stored = self._keys(old) if old.generation else self._scan_for_keys()
            keys = [self._index, self._spare, *(stored - self._keys(new))]
            reply = self._writer.eval(_COMMIT, len(keys), *keys, expected or b"", index.encode(new), *move)
        if reply == b"lost":
            raise StoreError(
                f"{self.name} lost part of the upload: Redis is short of memory or was restarted, "
                f"or the upload stalled for {UPLOAD_LEASE_SECONDS} s. Nothing was changed"
            )
        return bool(reply == b"done")

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _get(self, key: str) -> bytes | None:
        with self._talking():
            value: bytes | None = self._reader.get(key)
        return value

    def _stem(self, release: Release) -> str:
        return f"{self._section}version:{release.version}:"

    def _keys(self, state: State) -> set[str]:
        return {
            f"{self._stem(release)}{end}"
            for release in state.releases
            for end in ("stamp", *range(_count_chunks(release.size)))
        }

    def _scan_for_keys(self) -> set[str]:
        ours = re.compile(rf"{re.escape(self._section)}version:{VERSION_PATTERN}:(stamp|\d+)".encode())
        found = self._writer.scan_iter(f"{self._section}version:*", count=2000)
        return {key.decode() for key in found if ours.fullmatch(key)}

    def _renew(self, keys: list[str]) -> None:
        pipeline = self._writer.pipeline(transaction=False)
        for key in keys:
            pipeline.expire(key, UPLOAD_LEASE_SECONDS)
        pipeline.execute()

    def _require_room(self, size: int) -> None:
        """Under an allkeys policy Redis never says that it is full: it would evict the live model to take this one."""
        with self._talking():
            try:
                memory = self._reader.info("memory")
            except exceptions.ResponseError:  # An ACL may forbid INFO.
                return
        limit, used = memory.get("maxmemory", 0), memory.get("used_memory", 0)
        evicts_versions = memory.get("maxmemory_policy", "").startswith("allkeys")
        if limit and evicts_versions and used + size * 1.01 + HEADROOM_BYTES > limit:
            raise self._full(f"{used:,} of {limit:,} bytes are used, and {size:,} more would evict stored versions")

    def _full(self, detail: str) -> StoreError:
        return StoreError(
            f"{self.name} is out of memory ({detail}). Nothing was changed. Raise its maxmemory, "
            "or clear old versions by publishing the live one again with a lower --keep"
        )

    def _bad_chunk(self, release: Release, n: int, length: int) -> DamagedError:
        wanted = min(CHUNK_SIZE, release.size - n * CHUNK_SIZE)
        fault = "truncated" if length < wanted else "too long"
        cause = f"{fault}, {length:,} bytes in place of {wanted:,}" if length else "missing"
        return DamagedError(self.name, release, f"chunk {n + 1} of {_count_chunks(release.size)} is {cause}")

    @contextmanager
    def _talking(self, when_cut_off: str = "") -> Iterator[None]:
        try:
            yield
        except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
            raise StoreUnreachableError(f"{self.name} did not let us in: {error}") from None
        except (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.InvalidResponse, OSError) as error:
            cause = f"{str(error).rstrip('.')}. {when_cut_off}".removesuffix(". ")
            raise StoreUnreachableError(f"{self.name} is unreachable: {cause}") from None
        except exceptions.OutOfMemoryError:
            raise self._full("it has reached maxmemory") from None
        except exceptions.ReadOnlyError:
            raise StoreError(f"{self.name} is a read-only replica: make changes on its primary") from None
        except (exceptions.AskError, exceptions.ClusterError, exceptions.ClusterCrossSlotError):
            raise StoreError(f"{self.name} is a node of a Redis Cluster, which cannot be a store") from None
        except redis.RedisError as error:
            raise StoreError(f"{self.name}: {error}") from None


def _count_chunks(size: int) -> int:
    return -(-size // CHUNK_SIZE)


def _client(connection: dict[str, Any], timeout: float) -> Any:
    """No retries: a server polls again by itself, and a commit that was cut off must not be sent twice."""
    defaults: dict[str, Any] = {"socket_timeout": timeout, "socket_connect_timeout": READ_TIMEOUT_SECONDS}
    pool = redis.ConnectionPool(protocol=2, retry=Retry(NoBackoff(), 0), **defaults | connection)
    return redis.Redis.from_pool(pool)
