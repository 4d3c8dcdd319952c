"""What a trainer sends to the loader process that it starts. This is the only pickle."""

from dataclasses import dataclass

from gpuload._plan.order import Ordering, Position, Sharding
from gpuload._plan.recipe import Recipe
from gpuload._sources.source import Source

DRAIN_S = 5.0  # the longest that a loader process, as it ends, waits for its work on the GPU


@dataclass(frozen=True)
class Work:
    """The data set and what to do with it. It is pickled once, when the loader is made."""

    source: Source
    recipe: Recipe
    ordering: Ordering


@dataclass(frozen=True)
class Service:
    """What a loader process that serves many trainers needs besides."""

    trainers: int
    broadcast: bool
    seed: int
    start: Position
    uses_gpu: bool
    prefetch: int
    max_slots: int
    max_skipped: float
    source_identity: str


@dataclass(frozen=True)
class Settings:
    """How to run it. `depth` is the number of batches in the making."""

    sharding: Sharding
    workers: int
    depth: int
    skip_bad: bool
    timeout_s: float
    gpu: str | None = None  # UUID
    gpu_required: bool = False
    cores: tuple[int, ...] = ()
    cache_limits: tuple[int, int] = (0, 0)  # bytes on the host and on the GPU
    service: Service | None = None
