"""The command line of a benchmark that races one workload on the CPU, with a check of its own."""

import os
import sys
from collections.abc import Callable, Mapping

from bench import dataset, options, race, report
from bench.contenders import Contender
from bench.workloads import Setup, Workload


def main(
    description: str | None,
    contenders: Mapping[str, Contender],
    workload: Workload,
    check: Callable[..., float],
) -> None:
    parser = options.parser(description, contenders, workloads=())
    parser.set_defaults(workers=len(os.sched_getaffinity(0)), rounds=5, seconds=2.0)
    given = parser.parse_args()

    root = dataset.prepare(given.footage, [workload.folder], given.data)
    entrants = {name: contenders[name] for name in given.contenders}
    settings = {name: getattr(given, name) for name in ("workers", "rounds", "seconds")}
    results = report.header(given.footage, entrants, **settings)
    report.print_header(results)
    setup = Setup(workload, root, given.workers)
    with race.hosting(entrants) as hosts:
        result = race.run(hosts, setup, given.rounds, given.seconds, check)
    results["workloads"][workload.name] = result
    report.print_workload(results, workload.name)
    report.save(results, given.json)
    sys.exit(race.any_failed(results["workloads"]))
