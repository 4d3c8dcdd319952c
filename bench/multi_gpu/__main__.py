"""Measures a box: copy rates between its GPUs, the handshake, and clips per second on 1 to N GPUs.

With no GPU it measures one trainer on the CPU. Exits with 1 if a part fails.
"""

import argparse
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import dataset, report
from bench.multi_gpu import handshake, links, plot, scaling
from bench.options import _file, _positive
from bench.processes import fresh_process
from bench.race import Result
from bench.workloads import WORKLOADS, Setup
from gpuload._base.cores import usable_cores
from gpuload._devices.cuda_driver import CudaError

_STAND_IN = "This is the stand-in driver: these times mean nothing."


def main() -> int:
    args = _parser().parse_args()
    try:
        gpus = links.gpu_names()[: args.gpus]
        caveat = _STAND_IN if "stand-in" in gpus[0].lower() else None
    except CudaError as error:
        gpus, caveat = [], "No GPU was used: these are the CPU's times."
        print(f"CUDA cannot be used: {error}", file=sys.stderr)
    devices = [f"cuda:{gpu}" for gpu in range(len(gpus))] or ["cpu"]
    args.workers = max(args.workers, len(devices))  # a loader per rank has at least one each
    workload = WORKLOADS[args.workload]
    root = dataset.prepare(args.footage, [workload.folder], args.data)
    setup = Setup(workload, root, args.workers, args.batch_size, "cuda" if gpus else "cpu")

    names = ("workers", "batch_size", "rounds", "seconds")
    results = report.header(args.footage, {}, **{name: getattr(args, name) for name in names})
    del results["labels"], results["workloads"]
    cards = [f"{gpus.count(name)} x {name}" for name in dict.fromkeys(gpus)]
    results |= {
        "box": ", ".join([*cards, results["machine"]["cpu"]]),
        "caveat": caveat,
        "devices": devices,
        "workload": workload.summary,
        "links": None,
        "handshake": [],
        "scaling": [],
    }
    print(*filter(None, [results["box"], caveat]), sep="\n")
    print(f"{workload.summary}, {results['footage']['kind']} footage, {args.workers} workers")

    if gpus:
        results["links"] = _apart(links.measure, len(gpus), args.megabytes << 20)
        _show(results["links"], "\nGB/s from row to column (* no peer access)\n", _matrix)
    print(f"\nHandshake from {devices[0]}")
    for device in devices:
        results["handshake"].append(_apart(handshake.measure, devices[0], device, args.puts))
        _show(results["handshake"][-1], f"  to {device:8}", _latency)
    print("\nClips per second over all trainers: median (least to most)")
    for name, count in scaling.cases(len(devices)):
        case = _attempt(scaling.measure, setup, devices, name, count, args.rounds, args.seconds)
        results["scaling"].append({"arrangement": name, "trainers": count, **case})
        _show(case, f"  {count} x  {scaling.ARRANGEMENTS[name]:29}", _rate)
        report.save(results, args.json)
    plot.save(results, args.plot)
    print(f"\nWrote {args.json} and {args.plot}. {caveat or ''}")
    parts = filter(None, [results["links"], *results["handshake"], *results["scaling"]])
    return int(any(part["status"] != "ok" for part in parts))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m bench.multi_gpu",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add, whole = parser.add_argument, _positive(int)
    add("--footage", nargs="+", type=_file, default=[], metavar="FILE", help="real videos")
    add("--workload", choices=("frames", "video"), default="frames", help="what a clip is")
    add("--gpus", type=whole, help="use only the first so many")
    add("--workers", type=whole, default=max(usable_cores() - 2, 1), help="over all loaders")
    add("--batch-size", type=whole, default=16, help="of each trainer")
    add("--rounds", type=whole, default=3, help="timings of each case")
    add("--seconds", type=_positive(float), default=2.0, help="the least length of a round")
    add("--megabytes", type=whole, default=256, help="of each copy in the matrix")
    add("--puts", type=whole, default=300, help="handshakes timed for each GPU")
    add("--json", type=Path, default=Path("build/multi_gpu.json"), help="the results")
    add("--plot", type=Path, default=Path("build/multi_gpu.png"), help="a .png or .svg file")
    add("--data", type=Path, default=dataset.default_cache(), help="where to keep the data set")
    return parser


def _attempt(part: Callable[..., Result], *arguments: Any) -> Result:
    try:
        return {"status": "ok", **part(*arguments)}
    except Exception as error:  # Keep what the other parts measure.
        traceback.print_exc()
        return {"status": "failed", "reason": f"{type(error).__name__}: {error}"}


def _apart(part: Callable[..., Result], *arguments: Any) -> Result:
    """In a process of its own, so that its contexts are gone before the next part."""
    with fresh_process() as process:
        return _attempt(process.submit(part, *arguments).result)


def _show(part: Result, heading: str, describe: Callable[[Result], str]) -> None:
    text = describe(part) if part["status"] == "ok" else f"failed: {part['reason']}"
    print(heading + text, flush=True)


def _matrix(part: Result) -> str:
    rows = {
        f"cuda:{gpu}": zip(rates, part["peer_access"][gpu], strict=True)
        for gpu, rates in enumerate(part["gb_per_s"])
    } | {"host": [(rate, True) for rate in part["upload_gb_per_s"]]}
    return "\n".join(
        f"  {name:8}" + "".join(f"{rate:8.1f}{' ' if direct else '*'}" for rate, direct in cells)
        for name, cells in rows.items()
    )


def _latency(part: Result) -> str:
    return f"median {part['median_us']:.0f} us, 99th percentile {part['p99_us']:.0f} us"


def _rate(part: Result) -> str:
    rate, transfers = part["clips_per_s"], "; ".join(dict.fromkeys(part["transfers"]))
    return f"{rate['median']:9.1f} ({rate['min']:.1f} to {rate['max']:.1f})  {transfers}"


if __name__ == "__main__":
    sys.exit(main())
