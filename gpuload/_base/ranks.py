"""This process's place among the trainers of one job."""

import os
import sys
import warnings
from typing import NamedTuple

from gpuload._base.errors import LoaderError, LoaderWarning


class Rank(NamedTuple):
    rank: int = 0
    world_size: int = 1
    local_rank: int | None = None
    launched: int = 1  # processes that a launcher started, whatever the arguments say


def variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise LoaderError(f"the environment variable {name} must be a whole number, not {text!r}")
    return int(text) if text else None


def _launched() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, world_size = variable("RANK"), variable("WORLD_SIZE")
    return None if rank is None or world_size is None else (rank, world_size)


def local_rank() -> int | None:
    given, launched = variable("LOCAL_RANK"), _launched()
    return launched[0] if given is None and launched else given


def find_rank(rank: int | None = None, world_size: int | None = None) -> Rank:
    """From the arguments, then an initialised process group, then torchrun's variables."""
    launched = _launched()
    if launched is None and world_size is None and (variable("SLURM_NTASKS") or 0) > 1:
        warnings.warn(
            "Slurm runs several tasks, but that does not say that they train one model, so each "
            "gets the whole data set; initialise a process group, or pass rank= and world_size=",
            LoaderWarning,
            stacklevel=4,
        )
    found_rank, found_size = launched or (None, 1)
    world_size = found_size if world_size is None else world_size
    if rank is None:
        rank = 0 if world_size == 1 else found_rank
    if rank is None or rank >= world_size:
        raise LoaderError(
            f"rank {rank} does not fit world size {world_size}; pass both rank= and world_size="
        )
    return Rank(rank, world_size, local_rank(), found_size)
