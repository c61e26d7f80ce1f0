"""The last step in scoring known ads, the same for every family."""

import math

from fmserve.features.tally import count_missing, count_scores, count_values
from fmserve.kernels.compiling import Ints, WritableDoubles, kernel
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.link import probability
from fmserve.models.scorer import Finishing


@kernel
def link_and_count(finishing: Finishing, counts: Ints, ads: Ints, p: WritableDoubles) -> int:
    """Replace each request's margins by probabilities, and tally them. Returns how many ads were unknown.

    Those get NaN. A request without a known ad is counted as one row.
    """
    link, tally, workspace = finishing.link, finishing.tally, finishing.workspace
    end, rows, unknown = 0, 0, 0
    for request in range(len(counts)):
        start, end = end, end + max(counts[request], 0)
        if workspace.requests[request].rows == 0 or counts[request] < 0:
            continue
        known = 0
        for at in range(start, end):
            known += ads[at] != ABSENT
            p[at] = math.nan if ads[at] == ABSENT else probability(link, p[at])
        count_scores(tally, p, start, end)
        part = workspace.requests[request].first_part
        count_values(tally, workspace, workspace.part_starts[part], workspace.part_starts[part + 2], max(known, 1))
        rows, unknown = rows + max(known, 1), unknown + end - start - known
    count_missing(tally, workspace, rows)
    return unknown
