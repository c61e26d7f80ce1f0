"""A FastAPI route as its manual teaches it. `async def` spares it the thread pool."""

from fastapi import FastAPI
from pydantic import BaseModel

from loadtest.bench.peers.scorer import Row, Scorer, spare_the_collector


class Request(BaseModel):
    features: Row
    candidates: list[Row] | None = None


class Reply(BaseModel):
    p_click: list[float]


app = FastAPI()
scorer = Scorer()
spare_the_collector()


@app.post("/predict")
async def predict(request: Request) -> Reply:
    return Reply(p_click=scorer.score(request.features, request.candidates).tolist())
