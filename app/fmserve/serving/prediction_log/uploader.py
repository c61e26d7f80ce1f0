"""Moves the log's finished files to S3.

Workers write to a local folder as ever, and this runs in the supervisor, so no request can wait for S3. While S3 is
away, files wait in that folder, whose size limit deletes the oldest.
"""

import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from fmserve.errors import StoreError
from fmserve.logger import logger
from fmserve.prediction_files import DAY_FOLDER, FINISHED, time_in_name
from fmserve.serving.monitoring.counters import LOG_UPLOAD_FAILURES, Counters
from fmserve.serving.prediction_log.folder import finish_abandoned
from fmserve.store.s3_bucket import Bucket

_LOOK_SECONDS, _RETRY_SECONDS, _CLOSE_SECONDS = 1, 5, 10


class Uploader:
    def __init__(self, folder: Path, url: str, counters: Counters) -> None:
        """A URL or credentials that cannot work raise here. Whether S3 answers is found out later."""
        self._folder, self._bucket, self._counts = folder, Bucket(url), counters.log
        self._client = self._bucket.client
        self._failure: str | None = None
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-uploader", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Call it when the workers have ended. What S3 does not take in time goes with the next start."""
        finish_abandoned(self._folder)
        self._is_closing.set()
        self._thread.join(_CLOSE_SECONDS)
        if left := len(list(self._folder.glob(FINISHED))):
            logger.warning("%d file(s) of the prediction log were not uploaded, and are in %s", left, self._folder)

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._is_closing.is_set()
            self._upload_all()
            self._is_closing.wait(_RETRY_SECONDS if self._failure else _LOOK_SECONDS)

    def _upload_all(self) -> None:
        try:
            for path in sorted(self._folder.glob(FINISHED)):
                self._upload(path)
        except (StoreError, OSError) as error:
            self._counts[LOG_UPLOAD_FAILURES] += 1
            if self._failure is None:
                logger.error("the prediction log waits in %s, as it cannot be uploaded: %s", self._folder, error)
            self._failure = str(error)

    def _upload(self, path: Path) -> None:
        """A file that is uploaded twice, as after a crash, replaces itself."""
        day = datetime.fromtimestamp(time_in_name(path.name) or 0, UTC).strftime(DAY_FOLDER)
        # The size limit, or another server with the same cache, may take a file first.
        with suppress(FileNotFoundError), path.open("rb") as file, self._bucket.talking():
            self._client.put(f"{self._bucket.key}/{day}/{path.name}".lstrip("/"), file, max_concurrency=2)
            path.unlink()
            if self._failure:
                logger.info("the prediction log is being uploaded again")
                self._failure = None
