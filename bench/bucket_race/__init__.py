"""The buckets of bench.buckets, and the order in which every contender takes them."""

from pathlib import Path
from typing import NamedTuple

from bench.dataset import MIXED
from bench.workloads import Setup, Workload


class Shape(NamedTuple):
    size: tuple[int, int]
    frames: int
    batch_size: int


WORKLOAD = Workload("buckets", "720p H.264 to 480p, 17 to 81 frames", "video", "mixed", 81, 1)
# One for each of `MIXED`, with about the same pixels in a batch.
BUCKETS = [
    Shape((480, 832), 81, 1),
    Shape((832, 480), 33, 2),
    Shape((624, 624), 33, 2),
    Shape((480, 832), 17, 4),
]


def bucket_of(path: Path) -> int:
    return int(path.stem.removeprefix("clip")) % len(MIXED)


def steps(setup: Setup) -> list[list[int]]:
    """The buckets take turns, so that a short run is a fair sample."""
    paths = setup.paths()
    members = [[i for i, p in enumerate(paths) if bucket_of(p) == n] for n in range(len(BUCKETS))]
    return [
        [own[(turn * shape.batch_size + row) % len(own)] for row in range(shape.batch_size)]
        for turn in range(len(paths))
        for own, shape in zip(members, BUCKETS, strict=True)
    ]
