"""A DeepFM or a DCN-v2 in ONNX Runtime, on one thread: on whole rows, as people serve it, and split by hand.

A split graph computes the context's part of each first layer once. A DeepFM's graphs get the scorer's trick of
b = w − ½‖v‖², which an exported graph lacks.

As a program, this takes an npz of `contexts`, `ads` and `answers`, and a number of seconds. It prints the median
microseconds of each graph's bare forward pass, from rows to probabilities: no HTTP, no parsing and no lookup.
"""

import json
import os
import statistics
import sys
import time
from itertools import count, cycle

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from loadtest.bench.peers.scorer import Lookup, Row


class Graph:
    """Its inputs are matrices of rows, each with its own run of the fields."""

    def __init__(self, inputs: dict[str, slice]) -> None:
        self._nodes, self._constants, self._names = [], [], map("n{}".format, count())
        with np.load(os.environ["PEER_WEIGHTS"]) as saved:
            V, w = np.pad(saved["V"], ((0, 1), (0, 0))), np.pad(saved["w"], (0, 1))
            w0, depth, is_stacked = np.float32(saved["w0"]), int(saved["cross_layers"]), bool(saved["is_stacked"])
            layers = [(saved[f"W{layer}"], saved[f"b{layer}"]) for layer in range(saved["layers"])]
        table, k = self._constant(V), V.shape[1]
        self._vectors = {name: self._node("Gather", table, name) for name in inputs}
        self._columns = {name: slice(fields.start * k, fields.stop * k) for name, fields in inputs.items()}
        if not depth:
            terms = [self._dense(None, layers), *self._fm(w0, w, V)]
        elif is_stacked:
            terms = [self._dense(self._cross(layers[:depth]), layers[depth:])]
        else:
            crossed = self._cross(layers[:depth])
            terms = [self._dense(crossed, layers[depth : depth + 1]), self._dense(None, layers[depth + 1 :])]
        p = self._node("Sigmoid", self._node("Sum", *terms))

        shapes = {name: [name, fields.stop - fields.start] for name, fields in inputs.items()}
        given = [helper.make_tensor_value_info(name, TensorProto.INT64, shape) for name, shape in shapes.items()]
        output = helper.make_tensor_value_info(p, TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "network", given, [output], self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def _dense(self, x: str | None, layers: list[tuple[np.ndarray, np.ndarray]]) -> str:
        """On x, or else on the inputs' vectors."""
        (W, h), *later = layers
        parts = (
            {self._node("Flatten", e): self._columns[name] for name, e in self._vectors.items()}
            if x is None
            else {x: slice(None)}
        )
        for part, columns in parts.items():
            h = self._node("Gemm", part, W[:, columns], h, transB=1)
        for W, b in later:
            h = self._node("Gemm", self._node("Relu", h), W, b, transB=1)
        return h

    def _cross(self, layers: list[tuple[np.ndarray, np.ndarray]]) -> str:
        parts, width = [self._node("Flatten", e) for e in self._vectors.values()], len(layers[0][1])
        x = x0 = parts[0]
        if len(parts) > 1:
            edges = [np.array([0, own.start, 0, width - own.stop]) for own in self._columns.values()]
            x = x0 = self._node("Add", *map(self._node, ["Pad"] * len(parts), parts, edges))
        for index, layer in enumerate(layers):
            x = self._node("Add", x, self._node("Mul", x0, self._dense(x if index else None, [layer])))
        return x

    def _fm(self, w0: np.float32, w: np.ndarray, V: np.ndarray) -> list[str]:
        own, s, linear = self._constant(w - 0.5 * (V * V).sum(axis=1)), None, w0
        for name, e in self._vectors.items():
            summed = self._node("ReduceSum", e, np.array([1]), keepdims=0)
            s = summed if s is None else self._node("Add", s, summed)
            linear = self._node("Add", linear, self._node("ReduceSum", self._node("Gather", own, name), np.array([1])))
        return [linear, self._node("MatMul", self._node("Mul", s, s), np.full((V.shape[1], 1), 0.5, np.float32))]

    def _constant(self, array: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(np.array(array), name := next(self._names)))
        return name

    def _node(self, operation: str, *inputs: str | np.ndarray, **attributes: int) -> str:
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        self._nodes.append(helper.make_node(operation, names, [name := next(self._names)], **attributes))
        return name

    def run(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return self._session.run(None, inputs)[0][:, 0]


def graphs_inputs(is_split: bool) -> dict[str, slice]:
    with np.load(os.environ["PEER_WEIGHTS"]) as saved:
        shared, fields = int(saved["shared_fields"]), len(json.loads(saved["fields"].tobytes()))
    return {"context": slice(0, shared), "ads": slice(shared, fields)} if is_split else {"rows": slice(0, fields)}


def arranged(context: np.ndarray, ads: np.ndarray, is_split: bool) -> dict[str, np.ndarray]:
    if is_split:
        return {"context": context, "ads": np.ascontiguousarray(ads)}
    return {"rows": np.hstack([context.repeat(len(ads), axis=0), ads])}


class WholeRows(Lookup):
    is_split = False

    def __init__(self) -> None:
        super().__init__()
        self._graph = Graph(graphs_inputs(self.is_split))

    def score(self, features: Row, candidates: list[Row]) -> np.ndarray:
        return self._graph.run(arranged(self.context.of_one(features).T, self.ad.of_many(candidates).T, self.is_split))


class Split(WholeRows):
    is_split = True


def median_microseconds(path: str, seconds: float, is_split: bool) -> float:
    graph, times = Graph(graphs_inputs(is_split)), []
    with np.load(path) as saved:
        auctions = [
            arranged(context[None], ads, is_split) for context, ads in zip(saved["contexts"], saved["ads"], strict=True)
        ]
        for auction, answer in zip(auctions, saved["answers"], strict=False):
            np.testing.assert_allclose(graph.run(auction), answer, rtol=0, atol=1e-5)
    end = time.perf_counter() + seconds
    for auction in cycle(auctions):
        start = time.perf_counter()
        graph.run(auction)
        times.append(time.perf_counter() - start)
        if start > end:
            break
    return statistics.median(times) * 1e6


if __name__ == "__main__":
    print(*(median_microseconds(sys.argv[1], float(sys.argv[2]) / 2, is_split) for is_split in (False, True)))
