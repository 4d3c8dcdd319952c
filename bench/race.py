"""Checks each contender on one workload, then times them all in interleaved rounds."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from statistics import median
from typing import Any

from bench import reference
from bench.contenders import OURS, Contender
from bench.floor import Floor
from bench.host import Host
from bench.meter import Reading
from bench.workloads import Setup, UnsupportedError

Result = dict[str, Any]


@contextmanager
def hosting(contenders: Mapping[str, Contender]) -> Iterator[dict[str, Host]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(Host(each.module)) for name, each in contenders.items()}


def run(
    hosts: Mapping[str, Host],
    setup: Setup,
    rounds: int,
    seconds: float,
    check: Callable[..., float] = reference.check,
    *,
    most_clips: float = math.inf,
    floor: Floor | None = None,
) -> Result:
    """A contender ends as "ok", "absent" (it cannot take part) or "failed" (it should have).

    A turn ends after `seconds` or `most_clips`. The `floor` follows each of gpuload's.
    """
    entries: dict[str, Result] = {name: {} for name in hosts}
    readings: dict[str, list[Reading]] = {}
    try:
        for name, host in hosts.items():
            _progress(f"{setup.workload.name}: checking {name}")
            with _recording_failure(entries[name], host):
                bound = _bound(name, setup)
                error = check(host.start(setup, noting=bool(floor) and name == OURS), setup, bound)
                entries[name].update(status="ok", error_levels=error, error_bound_levels=bound)
                readings[name] = []
        names = list(readings)
        for turn in range(rounds if names else 0):
            _progress(f"{setup.workload.name}: round {turn + 1} of {rounds}")
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                if entries[name]["status"] == "ok":
                    with _recording_failure(entries[name], hosts[name]):
                        readings[name].append(hosts[name].measure(seconds, most_clips))
                        if floor and name == OURS:
                            floor.follow(hosts[name], is_last=turn == rounds - 1)
    finally:
        for host in hosts.values():
            with suppress(Exception):
                host.stop()
        _progress("")
    timed = {name: entry for name, entry in entries.items() if entry["status"] == "ok"}
    for name, entry in timed.items():
        for measure in asdict(readings[name][0]):
            entry[measure] = spread([getattr(reading, measure) for reading in readings[name]])
    result = {"summary": setup.workload.summary, "contenders": entries, "ratio": ratio(timed)}
    if floor and OURS in timed:
        least, ours = floor.cpu_ms_per_clip(), timed[OURS]["cpu_ms_per_clip"]["rounds"]
        result["floor"] = {
            "cpu_ms_per_clip": spread(least),
            "times": spread([cost / bound for cost, bound in zip(ours, least, strict=True)]),
        }
    return result


def spread(values: list[float]) -> Result:
    return {"median": median(values), "min": min(values), "max": max(values), "rounds": values}


def any_failed(workloads: Mapping[str, Result]) -> bool:
    """A peer may be absent, but a run that asked for gpuload must have timed it."""
    return any(
        entry["status"] == "failed" or (name == OURS and entry["status"] != "ok")
        for result in workloads.values()
        for name, entry in result["contenders"].items()
    )


def _bound(name: str, setup: Setup) -> float:
    if name != OURS:
        return reference.PEER_BOUND
    return reference.LOSSY_BOUND if setup.workload.packed else reference.GPULOAD_BOUND


@contextmanager
def _recording_failure(entry: Result, host: Host) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        entry.update(status="absent", reason=str(error))
    except Exception as error:  # One broken contender must not lose the others' results.
        print(error.__cause__ or error, file=sys.stderr)
        lines = str(error).strip().splitlines() or [""]
        entry.update(status="failed", reason=f"{type(error).__name__}: {lines[0]}")
        with suppress(Exception):
            host.stop()


def ratio(timed: Mapping[str, Result]) -> Result | None:
    """gpuload's advantage over whichever peer is best in each measure. Above 1 is better."""
    peers = [name for name in timed if name != OURS]
    if OURS not in timed or not peers:
        return None
    rate = {name: entry["clips_per_s"]["median"] for name, entry in timed.items()}
    cost = {name: entry["cpu_ms_per_clip"]["median"] for name, entry in timed.items()}
    fastest, leanest = max(peers, key=rate.__getitem__), min(peers, key=cost.__getitem__)
    return {
        "clips_per_s": {"times": rate[OURS] / rate[fastest], "peer": fastest},
        "cpu_ms_per_clip": {"times": cost[leanest] / cost[OURS], "peer": leanest},
    }


def _progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
