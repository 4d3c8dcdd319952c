"""LMDB images and TFRecord video on the CPU, against their usual readers, on the same cores.

python -m bench.records [--footage FILE...]

The peers are tensorpack, tfrecord and torch. One that is not installed is reported as absent.
"""

import argparse
import os
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from bench import dataset, race, report
from bench.contenders import OURS, Contender
from bench.record_race import work

_PACKAGES = ("tensorpack", "tfrecord", "lmdb", "protobuf")
_CONTENDERS = {
    OURS: Contender("gpuload", "bench.record_race.ours"),
    "tensorpack": Contender("tensorpack + OpenCV", "bench.record_race.tensorpack_flow"),
    "dataloader": Contender("DataLoader + lmdb + OpenCV", "bench.record_race.dataloader"),
    "tfrecord": Contender("DataLoader + tfrecord", "bench.record_race.tfrecord_workers"),
    "tfrecord-alone": Contender("tfrecord, no workers", "bench.record_race.tfrecord_alone"),
}
_RACES = {
    "lmdb": (work.IMAGES, (OURS, "tensorpack", "dataloader")),
    "tfrecord": (work.VIDEOS, (OURS, "tfrecord", "tfrecord-alone")),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--footage", nargs="+", type=Path, default=[], metavar="FILE", help="videos for the JPEGs")
    add("--workloads", nargs="+", choices=list(_RACES), default=list(_RACES))
    add("--workers", type=int, default=len(os.sched_getaffinity(0)), help="for each contender")
    add("--rounds", type=int, default=5, help="turns for each contender")
    add("--seconds", type=float, default=2.0, help="the least length of a turn")
    add("--json", type=Path, metavar="FILE", help="where to write the results")
    add("--data", type=Path, default=dataset.default_cache(), help="where to keep the data sets")
    options = parser.parse_args()

    root = work.prepare(options.footage, options.data)
    settings = {name: getattr(options, name) for name in ("workers", "rounds", "seconds")}
    results = report.header(options.footage, _CONTENDERS, **settings)
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            results["versions"][package] = metadata.version(package)
    report.print_header(results)
    for name in options.workloads:
        workload, entrants = _RACES[name]
        setup = work.Setup(workload, root, options.workers)
        with race.hosting({key: _CONTENDERS[key] for key in entrants}) as hosts:
            result = race.run(hosts, setup, options.rounds, options.seconds, work.check)
        results["workloads"][name] = result
        report.print_workload(results, name)
    report.save(results, options.json)
    sys.exit(race.any_failed(results["workloads"]))


if __name__ == "__main__":
    main()
