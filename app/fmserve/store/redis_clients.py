"""Clients of the one Redis server that holds a store, which sentinels or a cluster's nodes may have to point out.

All of a store's keys are in one slot, so a cluster needs no more than this. Nothing is retried: a server polls again
by itself, and a commit that was cut off must not be sent twice.
"""

import threading
import time
from contextlib import suppress
from typing import Any

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from fmserve.errors import StoreUnreachableError
from fmserve.store.redis_url import Address, RedisUrl

READ_TIMEOUT_SECONDS = 2
WRITE_TIMEOUT_SECONDS = 20  # A write may wait for Redis's own disk.
_ASK_AGAIN_SECONDS = 1  # A primary that was cut off and replaced goes on answering as if it were one.


class Clients:
    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._lock = threading.Lock()
        self._clients: dict[tuple[Address | None, float], Any] = {}
        # The sentinels or nodes that are asked for the primary, the one that answered last being first.
        self._informants = list(url.addresses) if url.topology else []
        self._primary = None if url.topology else next(iter(url.addresses), None)
        self._ask_at = 0.0

    @property
    def reader(self) -> Any:
        with self._lock:
            return self._client(self._find_primary(), READ_TIMEOUT_SECONDS)

    @property
    def writer(self) -> Any:
        with self._lock:
            return self._client(self._find_primary(), WRITE_TIMEOUT_SECONDS)

    def doubt_primary(self) -> None:
        self._ask_at = 0.0

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _find_primary(self) -> Address | None:
        """An informant that is cut off answers from what it last knew, so it is believed only if its primary agrees.

        While none is believed, the last known primary is used.
        """
        if not self._informants or time.monotonic() < self._ask_at:
            return self._primary
        faults = []
        refusals: dict[Address, str | None] = {}  # So that one which hangs is waited for only once.
        for informant in self._informants:
            try:
                primary, others = self._ask(informant)
                if primary not in refusals:
                    refusals[primary] = self._why_not_primary(primary)
                if refusals[primary]:
                    raise exceptions.ResponseError(f"it names {primary} as the primary, but {refusals[primary]}")
                self._primary = primary
                self._informants = list(dict.fromkeys([informant, *self._url.addresses, *others]))
                break
            except exceptions.AuthenticationError as error:
                hint = " Give the sentinels' own as ?sentinel_password=" if self._url.service else ""
                faults.append(f"{informant} denied access: {error}{hint}")
            except (redis.RedisError, OSError) as error:
                faults.append(f"{informant}: {str(error).rstrip('.')}")
        if self._primary is None:
            raise StoreUnreachableError(f"{self._url.name} is unreachable: {'; '.join(faults)}")
        self._ask_at = time.monotonic() + _ASK_AGAIN_SECONDS
        return self._primary

    def _ask(self, informant: Address) -> tuple[Address, list[Address]]:
        """The primary, and more nodes to ask if this one fails."""
        if self._url.service:
            sentinel = self._client(informant, READ_TIMEOUT_SECONDS, db=0, **self._url.sentinel_login)
            if not (found := sentinel.sentinel_masters().get(self._url.service)):
                raise exceptions.ResponseError(f"it watches no service called {self._url.service}")
            if found["is_sdown"] or found["is_odown"]:
                raise exceptions.ResponseError("it has lost touch with the primary")
            return Address(found["ip"], found["port"]), []
        slot = key_slot(self._url.prefix.encode())
        primary, nodes = None, []
        for first, last, *servers in self._client(informant, READ_TIMEOUT_SECONDS).execute_command("CLUSTER", "SLOTS"):
            # A node that does not know its own address gives none.
            addresses = [Address(host.decode() if host else informant.host, port) for host, port, *_ in servers]
            nodes += addresses
            if first <= slot <= last:
                primary = addresses[0]
        if primary is None:
            raise exceptions.ResponseError(f"no node of its cluster serves slot {slot}")
        return primary, nodes

    def _why_not_primary(self, address: Address) -> str | None:
        """Asks with commands that every user of a store may run, which ROLE is not."""
        client = self._client(address, READ_TIMEOUT_SECONDS)
        try:
            if not self._url.service:
                client.strlen(
                    f"{{{self._url.prefix}}}:models:index"
                )  # A replica refuses, and so does an isolated node.
                return None
            with suppress(exceptions.ResponseError):  # Redis 5 lacks HELLO.
                facts = client.execute_command("HELLO", 2)
                return None if facts[facts.index(b"role") + 1] == b"master" else "that is a replica"
        except (exceptions.AuthenticationError, exceptions.NoPermissionError):
            pass  # The caller's own command will meet this too, and explain it.
        except (redis.RedisError, OSError) as error:
            return f"that fails: {str(error).rstrip('.')}"
        return None

    def _client(self, address: Address | None, timeout: float, **overrides: Any) -> Any:
        if (address, timeout) not in self._clients:
            options: dict[str, Any] = {"socket_timeout": timeout, "socket_connect_timeout": READ_TIMEOUT_SECONDS}
            options |= self._url.connection | (address._asdict() if address else {}) | overrides
            pool = redis.ConnectionPool(protocol=2, retry=Retry(NoBackoff(), 0), **options)
            self._clients[address, timeout] = redis.Redis.from_pool(pool)
        return self._clients[address, timeout]
