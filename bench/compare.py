"""Compares gpuload with other loaders on the CPU, in one interleaved run, output checked first.

Every workload ends in a normalised float32 NCTHW batch of 8 in the trainer's process, with one
random resized crop and flip per clip. Exits with 1 if a contender fails or gives wrong output.

In a large set no clip is met twice, so a turn also ends at its share of the clips. Turns at 720p
and up last several seconds, and those workloads get half the rounds, but at least three.
"""

import math
import sys
from collections.abc import Mapping

from bench import dataset, options, race, report
from bench.contenders import ON_CPU
from bench.floor import Floor
from bench.host import Host
from bench.workloads import DEFAULT_WORKLOADS, LARGE_CLIPS, WORKLOADS, Setup

_UNTIMED_SHARE = 0.1  # of a large set: for warming up, for queues, and for a turn's last batch


def _race(hosts: Mapping[str, Host], setup: Setup, rounds: int, seconds: float) -> race.Result:
    workload = setup.workload
    if workload.is_hd:
        rounds = min(rounds, max(rounds // 2, 3))
    most_clips = LARGE_CLIPS * (1 - _UNTIMED_SHARE) / rounds if workload.is_large else math.inf
    floor = Floor(setup) if workload.kind == "video" and not workload.packed else None
    dataset.warm(setup.folder)
    return race.run(hosts, setup, rounds, seconds, most_clips=most_clips, floor=floor)


def main() -> int:
    parser = options.parser(__doc__, ON_CPU)
    parser.set_defaults(workloads=list(DEFAULT_WORKLOADS), workers=2, rounds=7, seconds=1.0)
    args = parser.parse_args()
    entrants = {name: ON_CPU[name] for name in args.contenders}
    workloads = [WORKLOADS[name] for name in args.workloads]

    root = dataset.prepare(args.footage, (each.folder for each in workloads), args.data)
    results = report.header(
        args.footage, entrants, workers=args.workers, rounds=args.rounds, seconds=args.seconds
    )
    report.print_header(results)
    with race.hosting(entrants) as hosts:
        for workload in workloads:
            setup = Setup(workload, root, args.workers)
            results["workloads"][workload.name] = _race(hosts, setup, args.rounds, args.seconds)
            report.print_workload(results, workload.name)
            report.save(results, args.json)
    return int(race.any_failed(results["workloads"]))


if __name__ == "__main__":
    sys.exit(main())
