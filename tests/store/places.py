"""The kinds of store, each with the means to reach behind its back by the documented layout."""

import io
import random

from fmserve.store.backend import CHUNK_SIZE


def content(version, size=1000):
    return random.Random(version).randbytes(size)


def publish(store, version, size=1000, **options):
    return store.publish(io.BytesIO(content(version, size)), version, **options)


def fetch(store, version):
    out = io.BytesIO()
    store.fetch(store.state().find(version), out)
    return out.getvalue()


def versions(store):
    return [release.version for release in store.state().releases]


THREE_CHUNKS = 2 * CHUNK_SIZE + 100


class FolderPlace:
    default_keep = 24

    def __init__(self, root):
        self.location = str(root)
        self._root = root

    def _path(self, version):
        return self._root / "models" / "versions" / f"{version}.fm"

    def edit(self, version, change):
        self._path(version).write_bytes(change(self._path(version).read_bytes()))

    def remove(self, version):
        self._path(version).unlink()

    def set_index(self, index, spare=False):
        path = self._root / "models" / ("index.spare.json" if spare else "index.json")
        path.unlink() if index is None else path.write_bytes(index)

    def get_index(self):
        return (self._root / "models" / "index.json").read_bytes()

    def stored_versions(self):
        return {path.stem for path in self._root.glob("models/versions/*.fm")}

    def uploads(self):
        return list(self._root.rglob("*.upload"))

    def lasting_uploads(self):
        return self.uploads()

    def is_untouched(self):
        return not self._root.exists()


class RedisPlace:
    default_keep = 4

    def __init__(self, server):
        """`server` may also be a group, whose `client` is that of the primary."""
        self.location = server.url
        self._client = server.client
        self._prefix = "{fmserve}" if "+cluster" in server.url else "fmserve"

    def edit(self, version, change):
        key = f"{self._prefix}:models:version:{version}:1"
        self._client.set(key, change(self._client.get(key)))

    def remove(self, version):
        assert self._client.delete(f"{self._prefix}:models:version:{version}:1")

    def set_index(self, index, spare=False):
        key = f"{self._prefix}:models:index" + (":spare" if spare else "")
        self._client.delete(key) if index is None else self._client.set(key, index)

    def get_index(self):
        return self._client.get(f"{self._prefix}:models:index")

    def stored_versions(self):
        return {key.decode().split(":")[3] for key in self._client.keys(f"{self._prefix}:models:version:*")}

    def uploads(self):
        return self._client.keys(f"{self._prefix}:*:upload:*")

    def lasting_uploads(self):
        return [key for key in self.uploads() if not 0 < self._client.ttl(key) <= 60]

    def is_untouched(self):
        return self._client.dbsize() == 0


class S3Place:
    default_keep = 24

    def __init__(self, minio):
        self.location = minio.new_url()
        self._client = minio.client(self.location)

    def _keys(self, prefix=None):
        return [found["path"] for found in self._client.list(prefix).collect()]

    def _key(self, version):
        (key,) = (key for key in self._keys("models/versions") if f"/{version}-" in key)
        return key

    def edit(self, version, change):
        self._client.put(self._key(version), change(self._client.get(self._key(version)).bytes().to_bytes()))

    def remove(self, version):
        self._client.delete(self._key(version))

    def set_index(self, index, spare=False):
        key = "models/index.spare.json" if spare else "models/index.json"
        self._client.delete(key) if index is None else self._client.put(key, index)

    def get_index(self):
        return self._client.get("models/index.json").bytes().to_bytes()

    def stored_versions(self):
        return {key.split("/")[-1].split("-")[0] for key in self._keys("models/versions")}

    def uploads(self):
        index = self.get_index().decode() if "models/index.json" in self._keys() else ""
        return [key for key in self._keys() if key.endswith(".fm") and key[-19:-3] not in index]

    def lasting_uploads(self):
        return self.uploads()

    def is_untouched(self):
        return not self._keys()
