"""/predict for a person who tries a body out: the same reply, and no trace in the metrics, a trial or the log."""

from collections.abc import Sequence
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from fmserve.server.http.protocols.json_routes import PREDICT_DOCUMENTATION
from fmserve.server.http.protocols.predict_codec import PREDICT
from fmserve.server.http.replies import refusal
from fmserve.server.http.route_job import answer_as_job
from fmserve.serving.background_thread import BackgroundThread
from fmserve.serving.data_plane import BackgroundDataPlane, DataPlane, Steps
from fmserve.serving.monitoring.counters import Counters
from fmserve.serving.requests import PredictAnswer, PredictBatch


def _predict_uncounted(data_plane: DataPlane, batch: PredictBatch) -> Steps[Sequence[PredictAnswer]]:
    for request in batch.requests:
        request.id = None  # Only a request that has one is logged.
    return BackgroundDataPlane(data_plane.routing, Counters.unshared()).predict(batch)


def dry_run_routes(inquiries: BackgroundThread) -> APIRouter:
    router, codec = APIRouter(), replace(PREDICT, ask=_predict_uncounted)
    about = dict(PREDICT_DOCUMENTATION)
    about.update(name="dry_run", description="What /predict would answer. Nothing is counted or logged.")

    @router.post("/predict/dry-run", **about)
    async def dry_run(request: Request) -> Response:
        return await answer_as_job(request, codec, inquiries.submit, refusal)

    return router
