"""A field-aware model in NumPy, as fast as we could write it.

It works in float32 and computes the context's own pairs once. Each side's vectors towards the shared fields and
towards the ad's fields are tables of their own, so that every gather and every product is contiguous.
"""

import os

import numpy as np

from loadtest.bench.peers.scorer import Lookup, Row


class FieldAware(Lookup):
    def __init__(self) -> None:
        super().__init__()
        with np.load(os.environ["PEER_WEIGHTS"]) as saved:
            V, shared = np.pad(saved["field_aware_V"], ((0, 1), (0, 0), (0, 0))), int(saved["shared_fields"])
            self.w0, self.w = np.float32(saved["w0"]), np.pad(saved["w"], (0, 1))
        self.towards_context, self.towards_ad = V[:, :shared].copy(), V[:, shared:].copy()
        # With each vector as one item, fields are picked and transposed without a loop over k.
        self.vector = np.dtype((np.void, V[0, 0].nbytes))
        self.context_vectors, self.ad_vectors = (
            table.view(self.vector).reshape(-1) for table in (self.towards_context, self.towards_ad)
        )
        self.context_pairs, self.ad_pairs = np.triu_indices(shared, 1), np.triu_indices(V.shape[1] - shared, 1)

    def score(self, features: Row, candidates: list[Row]) -> np.ndarray:
        context, ads = self.context.of_one(features), self.ad.of_many(candidates)
        own = self._own_pairs(self.context_vectors, context, self.context_pairs) + self.w.take(context).sum() + self.w0
        own = own + self._own_pairs(self.ad_vectors, ads, self.ad_pairs) + self.w.take(ads).sum(axis=0)
        table = self.towards_ad.take(context[:, 0], axis=0).view(self.vector)[:, :, 0].T.copy().view(np.float32)
        vectors = self.towards_context.take(ads, axis=0).reshape(*ads.shape, -1)
        return 1 / (1 + np.exp(-own - (vectors @ table[:, :, None]).sum(axis=0)[:, 0]))

    def _own_pairs(self, vectors: np.ndarray, rows: np.ndarray, pairs: tuple[np.ndarray, ...]) -> np.ndarray:
        (ones, others), starts = pairs, rows.T * len(rows)
        one, other = vectors.take(starts[:, ones] + others), vectors.take(starts[:, others] + ones)
        return np.vecdot(one.view(np.float32), other.view(np.float32))
