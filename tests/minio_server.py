"""A real MinIO on a free loopback port, which a test can stop, start again, freeze and thaw."""

import os
import secrets
import subprocess
from pathlib import Path

import httpx
import pytest
from obstore.store import S3Store

from tests.server_process import ServerProcess
from tests.support import need_program

BUCKET, KEY, SECRET = "bucket", "dummy-key", "dummy-hunter2"


class MinioServer(ServerProcess):
    """Use it in a `with`, during which the AWS_* variables point to it and to nothing else."""

    def __init__(self):
        self._program = need_program("minio", "minio-server, from conda-forge")
        super().__init__()
        self._patch = pytest.MonkeyPatch()
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def new_url(self):
        return f"s3://{BUCKET}/{secrets.token_hex(4)}/store"

    def client(self, url):
        return S3Store.from_url(url, endpoint=self.endpoint, client_options={"allow_http": True})

    def start(self):
        settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off", "CI_CD": "on"}
        environment = {"PATH": os.environ["PATH"], "HOME": self._folder.name}
        self._run(
            [self._program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"],
            env=environment | {f"MINIO_{name}": value for name, value in settings.items()},
            stderr=subprocess.DEVNULL,
        )

    def _is_ready(self):
        try:
            return httpx.get(f"{self.endpoint}/minio/health/cluster", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    def __enter__(self):
        Path(self._folder.name, "data", BUCKET).mkdir(parents=True)
        keys = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "EC2_METADATA_DISABLED": "true"}
        for name, value in (keys | {"ENDPOINT_URL": self.endpoint, "METADATA_ENDPOINT": self.endpoint}).items():
            self._patch.setenv(f"AWS_{name}", value)
        self._patch.setenv("NO_PROXY", "127.0.0.1")
        return super().__enter__()

    def __exit__(self, *_):
        self._patch.undo()
        super().__exit__()
