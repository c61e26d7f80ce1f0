"""/explain and /embed, which each take one row."""

from collections.abc import Sequence

from fmserve.server.http.protocols.body_reading import each_job, read_body
from fmserve.server.http.replies import http_reply, json_headers
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.jobs import Codec, Reply
from fmserve.serving.requests import (
    RowAnswer,
    RowRequest,
)


def _write_row_answer(_: Sequence[RowRequest], __: Sequence[int], answer: RowAnswer) -> list[Reply]:
    return [http_reply(answer.json, json_headers(answer.catalog))]


_read_rows = each_job(lambda job: read_body(job.body, RowRequest))
EXPLAIN = Codec(_read_rows, DataPlane.explain, _write_row_answer)
EMBED = Codec(_read_rows, DataPlane.embed, _write_row_answer)
