"""Clips per second over all trainers, for each way to feed them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from bench import processes
from bench.race import Result, spread
from bench.workloads import Setup

ARRANGEMENTS = {
    "per_rank": "a loader per rank",
    "served": "one served loader",
    "dedicated": "served from a dedicated GPU",
}


def cases(devices: int) -> Iterator[tuple[str, int]]:
    """Each arrangement and number of trainers. A dedicated GPU, the last, trains nothing."""
    for trainers in range(1, devices + 1):
        for arrangement in ARRANGEMENTS:
            if arrangement != "dedicated" or trainers < devices:
                yield arrangement, trainers


def measure(
    setup: Setup,
    devices: Sequence[str],
    arrangement: str,
    count: int,
    rounds: int,
    seconds: float,
) -> Result:
    """The trainers are on the first `count` devices, and share `setup.workers` between them."""
    with ExitStack() as stack:
        if arrangement == "per_rank":
            openers = _own_loaders(setup, devices[:count])
        else:
            loader_device = devices[-1] if arrangement == "dedicated" else None
            server = processes.serving(setup, devices[:count], "shard", loader_device=loader_device)
            _, openers = stack.enter_context(server)
        trainers = stack.enter_context(processes.training(openers))
        return {
            "clips_per_s": spread([trainers.clips_per_s(seconds) for _ in range(rounds)]),
            "transfers": [stats["transfer"] for stats in trainers.take(0)],
        }


def _own_loaders(setup: Setup, devices: Sequence[str]) -> list[processes.Opener]:
    each, extra = divmod(setup.workers, len(devices))
    return [
        partial(
            processes.make_loader,
            replace(setup, device=device, workers=each + (rank < extra)),
            rank=rank,
            world_size=len(devices),
        )
        for rank, device in enumerate(devices)
    ]
