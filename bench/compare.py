"""Compares gpuload with other loaders on the CPU, in one interleaved run, output checked first.

Every workload ends in a normalised float32 NCTHW batch of 8 in the trainer's process, with one
random resized crop and flip per clip. Exits with 1 if a contender fails or gives wrong output.
"""

import sys

from bench import dataset, options, race, report
from bench.contenders import ON_CPU
from bench.workloads import DEFAULT_WORKLOADS, WORKLOADS, Setup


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
            results["workloads"][workload.name] = race.run(hosts, setup, args.rounds, args.seconds)
            report.print_workload(results, workload.name)
            report.save(results, args.json)
    return int(race.any_failed(results["workloads"]))


if __name__ == "__main__":
    sys.exit(main())
