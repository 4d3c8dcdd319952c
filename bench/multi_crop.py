"""Multi-crop on the CPU: 8 JPEG frames as 2 views of 224 and 8 of 96, each with its own crop, flip
and colour jitter, against DataLoader and SPDL with OpenCV and torchvision, on the same cores.

python -m bench.multi_crop [--footage FILE...]
"""

import os
import sys

from bench import dataset, options, race, report
from bench.contenders import OURS, Contender
from bench.crop_race import work
from bench.workloads import Setup

_CONTENDERS = {
    OURS: Contender("gpuload", "bench.crop_race.ours"),
    "opencv": Contender("DataLoader + OpenCV", "bench.crop_race.dataloader_opencv"),
    "spdl": Contender("SPDL + OpenCV", "bench.crop_race.spdl_opencv"),
    "torchvision": Contender("DataLoader + torchvision", "bench.crop_race.dataloader_torchvision"),
    "spdl-torchvision": Contender("SPDL + torchvision", "bench.crop_race.spdl_torchvision"),
}


def main() -> None:
    parser = options.parser(__doc__, _CONTENDERS, workloads=())
    parser.set_defaults(workers=len(os.sched_getaffinity(0)), rounds=5, seconds=2.0)
    given = parser.parse_args()

    root = dataset.prepare(given.footage, [work.WORKLOAD.folder], given.data)
    entrants = {name: _CONTENDERS[name] for name in given.contenders}
    settings = {name: getattr(given, name) for name in ("workers", "rounds", "seconds")}
    results = report.header(given.footage, entrants, **settings)
    report.print_header(results)
    setup = Setup(work.WORKLOAD, root, given.workers)
    with race.hosting(entrants) as hosts:
        result = race.run(hosts, setup, given.rounds, given.seconds, work.check)
    results["workloads"][work.WORKLOAD.name] = result
    report.print_workload(results, work.WORKLOAD.name)
    report.save(results, given.json)
    sys.exit(race.any_failed(results["workloads"]))


if __name__ == "__main__":
    main()
