"""The loader's CPU time for each clip of video, with several broadcast trainers and with one.

It counts the server, the loader process and the workers, from a full prefetch queue back to a
full one. Run it on a quiet machine.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

import psutil

from bench import dataset, meter, processes, report
from bench.multi_gpu.links import gpu_names
from bench.options import _file, _positive
from bench.race import spread
from bench.workloads import WORKLOADS, Setup
from gpuload._base.cores import usable_cores


def main() -> None:
    args = _parser().parse_args()
    workload = WORKLOADS["video"]
    root = dataset.prepare(args.footage, [workload.folder], args.data)
    setup = Setup(workload, root, args.workers, args.batch_size, args.device)
    names = ("trainers", "device", "workers", "batch_size", "batches", "rounds")
    results = report.header(args.footage, {}, **{name: getattr(args, name) for name in names})
    del results["labels"], results["workloads"]
    gpus = gpu_names() if args.device == "cuda" else []
    results["machine"]["gpus"] = gpus
    print(", ".join([*gpus, results["machine"]["cpu"]]))
    if any("stand-in" in name.lower() for name in gpus):
        print("This is the stand-in driver: these times mean nothing.")
    print(f"{workload.summary}, {results['footage']['kind']} footage, to {args.device}")

    counts = 1, args.trainers
    costs: list[list[float]] = [[], []]
    with ExitStack() as stack:
        broadcasts = []
        for count in counts:
            devices = [f"cuda:{rank % len(gpus)}" if gpus else "cpu" for rank in range(count)]
            server, openers = stack.enter_context(processes.serving(setup, devices, "broadcast"))
            broadcasts.append((server, stack.enter_context(processes.training(openers))))
        for turn in range(args.rounds):  # in each round both decode the same clips
            for side in (turn % 2, 1 - turn % 2):
                seconds = _cpu_seconds_for(args.batches, *broadcasts[side])
                costs[side].append(1000 * seconds / (args.batches * args.batch_size))

    results["cpu_ms_per_clip"] = {"one": spread(costs[0]), "many": spread(costs[1])}
    results["ratio"] = spread([many / one for one, many in zip(*costs, strict=True)])
    rows = [*results["cpu_ms_per_clip"].values(), results["ratio"]]
    labels = "1 trainer, CPU ms/clip", f"{args.trainers} trainers, CPU ms/clip", "ratio"
    for label, row in zip(labels, rows, strict=True):
        print(f"  {label:26}{row['median']:8.2f} ({row['min']:.2f} to {row['max']:.2f})")
    report.save(results, args.json)


def _cpu_seconds_for(batches: int, server: int, trainers: processes.Trainers) -> float:
    def spent() -> float:
        meter.settle()
        root = psutil.Process(server)
        return sum(sum(each.cpu_times()[:4]) for each in (root, *root.children(recursive=True)))

    before = spent()
    trainers.take(batches)
    return spent() - before


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, whole = parser.add_argument, _positive(int)
    add("--footage", nargs="+", type=_file, default=[], metavar="FILE", help="real videos")
    add("--trainers", type=whole, default=4, help="to compare with one")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="where the trainers are")
    add("--workers", type=whole, default=usable_cores(), help="decode processes")
    add("--batch-size", type=whole, default=4, help="clips in a batch")
    add("--batches", type=whole, default=20, help="in a round")
    add("--rounds", type=whole, default=5, help="turns for each side")
    add("--json", type=Path, metavar="FILE", help="where to write the results")
    add("--data", type=Path, default=dataset.default_cache(), help="where to keep the data set")
    return parser


if __name__ == "__main__":
    main()
