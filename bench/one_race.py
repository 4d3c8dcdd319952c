"""The command line of a benchmark that has workloads and contenders of its own."""

from collections.abc import Callable, Mapping, Sequence

from bench import dataset, options, race, reference, report
from bench.contenders import Contender
from bench.workloads import Setup, Workload


def main(
    description: str | None,
    contenders: Mapping[str, Contender],
    workloads: Sequence[Workload],
    check: Callable[..., float] = reference.check,
    batch_size: int = 8,
) -> int:
    """Gives 1 if a contender fails or gives wrong output."""
    parser = options.parser(description, contenders)
    parser.set_defaults(workers=2, rounds=5, seconds=3.0)
    args = parser.parse_args()
    entrants = {name: contenders[name] for name in args.contenders}
    root = dataset.prepare(args.footage, [each.folder for each in workloads], args.data)
    results = report.header(
        args.footage, entrants, workers=args.workers, rounds=args.rounds, seconds=args.seconds
    )
    report.print_header(results)
    with race.hosting(entrants) as hosts:
        for workload in workloads:
            setup = Setup(workload, root, args.workers, batch_size)
            result = race.run(hosts, setup, args.rounds, args.seconds, check)
            results["workloads"][workload.name] = result
            report.print_workload(results, workload.name)
    report.save(results, args.json)
    return int(race.any_failed(results["workloads"]))
