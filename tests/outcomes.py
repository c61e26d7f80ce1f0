"""Batches, as tests like to write and read them: one request at a time."""

import json
import math

from fmserve.features.encoder import ignored_names
from fmserve.features.json.encoder import JsonRows
from fmserve.features.text.pieces import split_pieces
from fmserve.serving.jobs import Job, Target


def job_of(body, json_length=None, codec=None):
    """As a connection makes it, with its head before its body."""
    return Job(None, Target(codec), b"head" + body, 4, 0, 0, math.inf, json_length)


def rows_of(*requests):
    """Each request is its `features` and its `candidates`, in JSON."""
    return JsonRows.of(*(piece for request in requests for piece in request))


def outcomes(scored):
    """Each request's fault, or its scores and ignored names. Ids add the unknown ones, and the ads' numbers."""
    found = [
        ([None if math.isnan(p) else p for p in scored.p[rows].tolist()], ignored_names(ignored))
        for rows, ignored in zip(scored.rows_by_request(), scored.ignored_by_request(), strict=True)
    ]
    if scored.ad_numbers is not None:
        unknown = split_pieces(scored.unknown_ads, len(found)) if len(scored.unknown_ads) else [b""] * len(found)
        numbers = [scored.ad_numbers[rows].tolist() for rows in scored.rows_by_request()]
        found = [(*one, json.loads(ids or "[]"), ads) for one, ids, ads in zip(found, unknown, numbers, strict=True)]
    return [scored.faults.get(place, one) for place, one in enumerate(found)]
