"""The protocol's paths: health, metadata, and Triton's model configuration. `infer` goes to the batcher."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response

from fmserve.errors import UnavailableError
from fmserve.server.http.model_info import describe
from fmserve.server.http.protocols.endpoints import Endpoint, HttpProtocol
from fmserve.server.http.protocols.inference.codec import INFER, OUTPUT, refusal
from fmserve.server.http.replies import encode, http_reply
from fmserve.server.http.route_job import to_response
from fmserve.serving.deployment import Deployment
from fmserve.serving.state import WorkerState
from fmserve.store import DEFAULT_NAME
from fmserve.version import __version__

_TAG = "Open Inference Protocol"
_PLATFORM = "fmserve"
_MODEL_PATHS = ("/v2/models/{model}", "/v2/models/{model}/versions/{version}")
INFER_PATH, _VERSIONED_INFER_PATH = (f"{path}/infer" for path in _MODEL_PATHS)
_INFER_DOCUMENTATION = {
    "name": "infer",
    "description": "Each input tensor is a field. The shape [n] gives each candidate a value, and [1] is shared.",
    "tags": [_TAG],
    "openapi_extra": {
        "parameters": [{"name": "model", "in": "path", "required": True, "schema": {"default": DEFAULT_NAME}}],
        "requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}},
    },
}
_TRITON_TYPES = {"BYTES": "TYPE_STRING", "FP64": "TYPE_FP64"}


def example_inference(row: Mapping[str, Any]) -> dict[str, Any]:
    """A request for /docs. A string suits every field."""
    return {"inputs": [{"name": name, "shape": [1], "datatype": "BYTES", "data": [str(row[name])]} for name in row]}


def _input_types(deployment: Deployment) -> dict[str, str]:
    fields = describe(deployment.model).fields
    return {field.name: "BYTES" if field.kind == "category" else "FP64" for field in fields}


def _routes(state: WorkerState) -> APIRouter:
    router = APIRouter(tags=[_TAG])
    server = {
        "name": _PLATFORM,
        "version": __version__,
        "extensions": ["binary_tensor_data", "model_configuration"],
    }

    def served(model: str, version: str | None) -> list[Deployment]:
        """The live version first. The caller must let go of them before it awaits."""
        if state.data_plane is None:
            raise state.no_model()
        route = state.data_plane.routing.route(model)
        return [side.deployment for side in (route.sides if version is None else [route.side_of(version)])]

    @router.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        return server

    @router.get("/v2/health/live")
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/v2/health/ready")
    async def server_ready() -> dict[str, bool]:
        if not state.is_ready:
            raise UnavailableError(f"not ready: {state.why_not_ready()}")
        return {"ready": True}

    async def model_metadata(model: str, version: str | None = None) -> Response:
        deployments = served(model, version)
        inputs = _input_types(deployments[0])
        metadata = {
            "name": model,
            "versions": [deployment.model.version for deployment in deployments],
            "platform": _PLATFORM,
            "inputs": [{"name": name, "datatype": datatype, "shape": [-1]} for name, datatype in inputs.items()],
            "outputs": [{"name": OUTPUT, "datatype": "FP64", "shape": [-1]}],
        }
        return to_response(http_reply(encode(metadata)))

    async def model_ready(model: str, version: str | None = None) -> dict[str, Any]:
        served(model, version)
        return {"name": model, **await server_ready()}

    async def model_configuration(model: str, version: str | None = None) -> Response:
        inputs = _input_types(served(model, version)[0])
        configuration = {
            "name": model,
            "platform": _PLATFORM,
            "backend": _PLATFORM,
            "max_batch_size": 0,  # To Triton, this says that shapes have no batch dimension of their own.
            "input": [
                {"name": name, "data_type": _TRITON_TYPES[datatype], "dims": [-1], "optional": True}
                for name, datatype in inputs.items()
            ],
            "output": [{"name": OUTPUT, "data_type": "TYPE_FP64", "dims": [-1]}],
        }
        return to_response(http_reply(encode(configuration)))

    for path in _MODEL_PATHS:
        router.get(path)(model_metadata)
        router.get(f"{path}/ready")(model_ready)
        router.get(f"{path}/config")(model_configuration)
    return router


INFERENCE_PROTOCOL = HttpProtocol(
    prefix="/v2",
    endpoints=[
        Endpoint(INFER_PATH, INFER, _INFER_DOCUMENTATION),
        Endpoint(_VERSIONED_INFER_PATH, INFER, {"include_in_schema": False}),
    ],
    refusal=refusal,
    routes=_routes,
    probes=["/v2/health/live", "/v2/health/ready"],
)
