import pytest

from tests.redis_server import RedisServer


@pytest.fixture
def redis_server():
    with RedisServer(password="hunter2") as server:
        yield server


@pytest.fixture(params=["folder", "redis"])
def store(request, tmp_path):
    return str(tmp_path / "store") if request.param == "folder" else request.getfixturevalue("redis_server").url
