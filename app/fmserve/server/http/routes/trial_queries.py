"""How a GET names one side of a trial."""

from typing import Annotated

from fastapi import Query

from fmserve.serving.deployment import Deployment
from fmserve.serving.routing import Route

UnitQuery = Annotated[
    str | None, Query(description="In a trial, use the version that this unit gets. The default is the live one.")
]


def asked_for(route: Route, unit: str | None) -> Deployment:
    return route.deal(unit).deployment if unit else route.live
