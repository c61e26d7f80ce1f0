"""What each habit of a caller costs, when it is all that sets a request apart from the plain form."""

from collections.abc import Iterator
from contextlib import ExitStack

from loadtest.bench.forms import HABITS, PLAIN
from loadtest.bench.report import Target, figure, ratios, spread, table, verdicts
from loadtest.bench.rig import FMSERVE, Rig

GOAL = 1.3


def measure(rig: Rig) -> Iterator[str]:
    forms = {form.name: form for form in (PLAIN, *map(HABITS.__getitem__, rig.choices.habits))}
    runs, servers = {}, {}
    with ExitStack() as stack:
        for request in rig.choices.requests:
            for name, form in forms.items():
                if form.shape not in servers:
                    servers[form.shape] = stack.enter_context(rig.server(FMSERVE, rig.market_of(form)))
                runs[request, name] = servers[form.shape], rig.workload(form, request)
                rig.warm_up(*runs[request, name])
        costs = rig.interleaved(runs, lambda key: rig.generators.flat_out(*runs[key], rig.seconds).cpu_microseconds)

    rows, targets = [], []
    sizes = {key: workload.mean_bytes() for key, (_, workload) in runs.items()}
    for (request, name), own in costs.items():
        against_plain = ratios(own, costs[request, PLAIN.name])
        rows.append([f"{request}, {name}", figure(sizes[request, name] / 1e3), spread(own), spread(against_plain, "×")])
        if name != PLAIN.name:
            a_byte = [ratio * sizes[request, PLAIN.name] / sizes[request, name] for ratio in against_plain]
            targets.append(Target(f"{request}, {name}: CPU a byte against plain", a_byte, "≤", GOAL))
    yield table(["Request and habit", "KB", "CPU µs a request", "Against plain"], rows)
    yield verdicts(targets)
