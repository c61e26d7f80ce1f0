import traceback

import pytest

from fmserve.errors import StoreError
from fmserve.store import open_store


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("redis://LOCALHOST", "redis://localhost:6379/0"),
        ("redis://me:secret@localhost:7000/3", "redis://localhost:7000/3"),
        ("redis://:sec@ret@localhost/", "redis://localhost:6379/0"),
        ("redis://localhost?password=secret&db=2&prefix=ads", "redis://localhost:6379/2?prefix=ads"),
        ("rediss://[::1]?ssl_password=secret&prefix=fmserve", "rediss://[::1]:6379/0"),
        ("valkeys://:secret@localhost", "rediss://localhost:6379/0"),
        ("redis+sentinel://:secret@b,a:1/ads?sentinel_password=secret", "redis+sentinel://a:1,b:26379/ads/0"),
        ("valkey+sentinel://[::1]:5/ads-1/3", "redis+sentinel://[::1]:5/ads-1/3"),
        ("rediss+cluster://me:secret@a:7000,b?prefix=ads", "rediss+cluster://a:7000,b:6379?prefix=ads"),
        ("unix://:secret@/run/redis.sock?prefix=ads", "unix:///run/redis.sock?db=0&prefix=ads"),
    ],
)
def test_a_store_has_one_name_and_no_password_in_it(url, name):
    with open_store(url) as store:
        assert store.name == name
        assert store.identity == name.replace("rediss", "redis")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:secret/x@localhost", "port"),
        ("redis://me:123/secret@localhost", "expected redis://"),
        ("redis://me:123#secret@localhost", "holds a #"),
        ("redis://me:123?secret@localhost", "options of redis://"),
        ("redis://localhost?password=x&secret", "options of redis://"),
        ("redis://:secret@localhost?ssl_ca_certs=ca.pem", "options of redis://"),
        ("redis://:secret@localhost/one", "expected redis://"),
        ("redis://:secret@localhost?prefix=a*", "a prefix is"),
        ("redis://:secret@localhost?prefix=", "a prefix is"),
        ("redis://:secret@localhost?socket_timeout=-1", "a timeout is"),
        ("redis://:secret@", "expected redis://"),
        ("unix://:secret@redis.sock", "expected unix:///"),
        ("redis:/:secret@localhost", "a store is a folder, or a URL"),
        ("redis+sentinel://:secret@localhost", "/SERVICE"),
        ("redis://:secret@a,b", "expected redis://"),
        ("redis+cluster://:secret@a/1", "expected redis.cluster://"),
        ("redis+cluster://:secret@a?db=1", "options of redis.cluster://"),
        ("redis://a?sentinel_password=secret", "options of redis://"),
        ("s3://key:secret@bucket/path", "expected s3://BUCKET"),
        ("s3:/secret", "a store is a folder, or a URL"),
        ("", "a store is a folder, or a URL"),
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url, cause):
    with pytest.raises(StoreError, match=cause) as caught:
        open_store(url)
    assert "secret" not in "".join(traceback.format_exception(caught.value))
