"""/rank: from a body to a RankRequest, and from its answers to a reply."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw

from fmserve.server.http.protocols.body_reading import check_models, each_job, read_body, unless_null
from fmserve.server.http.replies import encode, http_reply, json_headers
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.jobs import Codec, Job, Reply
from fmserve.serving.requests import (
    RankAnswer,
    RankRequest,
)


class _RankingBody(msgspec.Struct, omit_defaults=True, gc=False):
    version: str
    ads: Sequence[str] | None = None
    p_click: Sequence[float] | None = None
    bid: Sequence[float] | None = None
    value: Sequence[float] | None = None
    ignored: Raw | None = None


def _read_rank(job: Job) -> RankRequest:
    request = read_body(job.body, RankRequest)
    request.exclude, request.where = unless_null(request.exclude), unless_null(request.where)
    check_models(request)
    request.check_id()
    return request


def _write_ranking(
    requests: Sequence[RankRequest], indices: Sequence[int], answers: Sequence[RankAnswer]
) -> list[Reply]:
    best, headers = answers[0].ranking, json_headers(*[one.source.catalog for one in answers])
    if not requests[indices[0]].models:
        return [http_reply(encode(_ranking_body(answers[0], best.ads, best.bid, best.value)), headers)]
    ranked = {"ads": best.ads, "value": best.p_click if best.value is None else best.value}
    bids = {} if best.bid is None else {"bid": best.bid}
    models = {one.source.name: _ranking_body(one) for one in answers}
    return [http_reply(encode(ranked | bids | {"models": models}), headers)]


def _ranking_body(
    answer: RankAnswer, ads: list[str] | None = None, bid: list[float] | None = None, value: list[float] | None = None
) -> _RankingBody:
    p_click, ignored, *_ = answer.ranking
    return _RankingBody(answer.source.version, ads, p_click, bid, value, Raw(ignored) if ignored else None)


RANK = Codec(each_job(_read_rank), DataPlane.rank, _write_ranking)
