"""The parts of a report that the CPU and GPU benchmarks share: its header, tables and JSON."""

import json
import os
import platform
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from bench import contenders, dataset
from bench.contenders import Contender
from bench.race import Result


def header(files: Sequence[Path], entrants: Mapping[str, Contender], **settings: float) -> Result:
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "machine": {
            "cpu": _cpu_name(),
            "cores": len(os.sched_getaffinity(0)),
            "python": platform.python_version(),
        },
        "versions": contenders.versions(),
        "footage": dataset.describe(files),
        "settings": settings,
        "labels": {name: each.label for name, each in entrants.items()},
        "workloads": {},
    }


def print_header(report: Result) -> None:
    machine, footage = report["machine"], report["footage"]
    print(f"{machine['cpu']}, {machine['cores']} cores")
    print(", ".join(f"{name} {value}" for name, value in report["settings"].items()))
    if footage["kind"] == "real":
        print(f"Real footage: {', '.join(footage['files'])}")
    else:
        print("SYNTHETIC footage, which decodes unlike the real thing. Give videos with --footage.")
    print("Median (least to most) of the rounds. Error is the worst clip's mean, in levels of 255.")
    print("MB is the proportional set size of all the contender's processes.")


def print_workload(report: Result, name: str) -> None:
    result, labels = report["workloads"][name], report["labels"]
    print(f"\n{name}: {result['summary']}")
    print(f"  {'':28}{'clips/s':>9}{'':22}{'CPU ms/clip':>11}{'':18}{'MB':>6}   error (bound)")
    for key, entry in result["contenders"].items():
        if entry["status"] == "ok":
            rate, cost = _cell(entry["clips_per_s"]), _cell(entry["cpu_ms_per_clip"])
            error = f"{entry['error_levels']:.2f} ({entry['error_bound_levels']})"
            text = f"{rate:33}{cost:27}{entry['memory_mb']['median']:6.0f}   {error}"
        else:
            text = f"{entry['status']}: {entry['reason']}"
        print(f"  {labels[key]:28}{text}")
    if floor := result.get("floor"):
        times = floor["times"]
        print(f"  {'FFmpeg alone':61}{_cell(floor['cpu_ms_per_clip'])}")
        print(
            f"  gpuload: {times['median']:.2f} ({times['min']:.2f} to {times['max']:.2f}) times "
            "the CPU time of FFmpeg alone, on the same clips"
        )
    if result["ratio"]:
        rate, cost = result["ratio"]["clips_per_s"], result["ratio"]["cpu_ms_per_clip"]
        print(
            f"  gpuload: {rate['times']:.2f}x in clips/s against {labels[rate['peer']]}, "
            f"{cost['times']:.2f}x in CPU time against {labels[cost['peer']]}"
        )
    print(end="", flush=True)


def save(report: Result, path: Path | None) -> None:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(report, indent=1, default=str) + "\n")


def _cell(values: Result) -> str:
    return f"{values['median']:9.1f} ({values['min']:.1f} to {values['max']:.1f})"


def _cpu_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
