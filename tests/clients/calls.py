"""Calls a server with Triton's and KServe's own clients, and prints what they got. It runs in .venv-clients."""

import asyncio
import json
import sys

import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ADDRESS, TOKEN, VERSION, COLUMNS = sys.argv[1:]
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
ARRAYS = {name: np.array(values, dtype) for name, (values, dtype) in json.loads(COLUMNS).items()}


def with_triton():
    client = triton.InferenceServerClient(ADDRESS)

    def infer(model="default", binary=True, **options):
        inputs = [
            triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)
            for name, array in ARRAYS.items()
        ]
        try:
            return client.infer(model, inputs, headers=dict(HEADERS), **options).as_numpy("p_click").tolist()
        except InferenceServerException as error:
            return [error.status(), error.message()]

    return {
        "scores": [
            infer(request_id="triton", parameters={"unit": "user-1"}),
            infer(binary=False, outputs=[triton.InferRequestedOutput("p_click", binary_data=False)]),
            infer(model_version=VERSION, outputs=[triton.InferRequestedOutput("p_click")]),
            infer(request_compression_algorithm="gzip"),
        ],
        "ready": [
            client.is_server_live(),
            client.is_server_ready(),
            *(client.is_model_ready(*model, headers=HEADERS) for model in (["default", VERSION], ["other"])),
        ],
        "unknown": infer("other"),
        "server": client.get_server_metadata(HEADERS),
        "metadata": client.get_model_metadata("default", headers=HEADERS),
        "config": client.get_model_config("default", headers=HEADERS),
    }


async def with_kserve():
    from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

    client, url, scores = InferenceRESTClient(RESTConfig(protocol="v2")), f"http://{ADDRESS}", []
    for binary in (True, False):
        inputs = [
            InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)) for name, array in ARRAYS.items()
        ]
        for tensor in inputs:
            tensor.set_data_from_numpy(ARRAYS[tensor.name], binary)
        request = InferRequest("default", inputs, parameters={"binary_data_output": binary})
        response = await client.infer(url, request, "default", dict(HEADERS))
        scores.append(response.outputs[0].as_numpy().tolist())
    ready = [await client.is_server_live(url), await client.is_server_ready(url)]
    ready += [await client.is_model_ready(url, model, HEADERS) for model in ("default", "other")]
    await client.close()
    return {"scores": scores, "ready": ready}


print(json.dumps({"triton": with_triton(), "kserve": asyncio.run(with_kserve())}))
