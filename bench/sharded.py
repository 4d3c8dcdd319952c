"""A workload's clips as WebDataset shards, and gpuload reading them."""

import tarfile
from collections.abc import Generator
from pathlib import Path

from bench import ours
from bench.workloads import Batch, Setup

_SHARDS = 4


def files_of(clip: Path) -> dict[str, Path]:
    """By their suffixes in a sample."""
    if clip.is_dir():
        return {file.name: file for file in sorted(clip.iterdir())}
    return {clip.suffix[1:]: clip}


def shards(setup: Setup) -> list[Path]:
    return [setup.root / f"{setup.workload.folder}-{number}.tar" for number in range(_SHARDS)]


def write_shards(setup: Setup) -> None:
    for number, shard in enumerate(shards(setup)):
        draft = shard.with_suffix(".partial")
        with tarfile.open(draft, "w", format=tarfile.USTAR_FORMAT, dereference=True) as tar:
            for clip in setup.paths()[number::_SHARDS]:
                for suffix, file in files_of(clip).items():
                    tar.add(file, f"{clip.stem}.{suffix}")
        draft.rename(shard)


def stream(setup: Setup) -> Generator[Batch, None, None]:
    return ours.stream(setup, shards(setup))
