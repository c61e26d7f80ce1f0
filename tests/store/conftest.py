import pytest

from fmserve.store import open_store
from tests.minio_server import MinioServer
from tests.redis_groups import Cluster, SentinelGroup
from tests.redis_server import RedisServer
from tests.store.places import FolderPlace, RedisPlace, S3Place

REDIS_KINDS = {"redis": RedisServer, "sentinel": SentinelGroup, "cluster": Cluster}


@pytest.fixture(scope="module", params=["folder", *REDIS_KINDS, "s3"])
def service(request):
    if request.param == "folder":
        yield None
    else:
        with REDIS_KINDS.get(request.param, MinioServer)() as running:
            yield running


@pytest.fixture
def place(service, tmp_path):
    if service is None:
        return FolderPlace(tmp_path / "new" / "store")
    if isinstance(service, MinioServer):
        return S3Place(service)
    service.client.flushall()
    return RedisPlace(service)


@pytest.fixture
def store(place):
    with open_store(place.location) as opened:
        yield opened
