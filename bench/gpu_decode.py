"""Software, NVDEC and both, on H.264 of three sizes, alone and under a training step."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import repeat
from typing import Any

import torch

from bench import gpu_probes, ours
from bench.race import Result
from bench.workloads import WORKLOADS, Setup

# Folder and batch size. Batches of larger frames are smaller, so that a turn stays short.
SIZES = {"340x256": ("video", 32), "720p": ("720p", 16), "1080p": ("1080p", 8)}
_DECODERS = {"software": "cpu", "NVDEC": "gpu", "both": "auto"}
_LONGEST_WARM_UP_S = 10.0


def run(base: Setup, seconds: float) -> Result:
    """One turn each. `both` is `decoder="auto"`, timed once it has added the engines."""
    sizes: dict[str, Result] = {}
    for size, (folder, batch_size) in SIZES.items():
        workload = replace(WORKLOADS["video"], folder=folder)
        setup = replace(base, workload=workload, batch_size=batch_size)
        step = gpu_probes.make_step(setup)
        batch = {
            "rgb": torch.zeros(setup.shape, device=setup.device),
            "index": torch.arange(batch_size, device=setup.device),
        }
        resident_s = gpu_probes.step_seconds(step, repeat(batch), 10)
        turns = {
            name: _turn(setup, decoder, step, resident_s, seconds)
            for name, decoder in _DECODERS.items()
        }
        sizes[size] = {"batch_size": batch_size, "resident_step_ms": 1000 * resident_s, **turns}
    return {"sizes": sizes}


def _turn(
    setup: Setup, decoder: str, step: Callable[[Any], None], resident_s: float, seconds: float
) -> Result:
    with ours.make_loader(ours.make_clips(setup), setup, decoder=decoder) as loader:
        batches, began = ours.endless(loader), time.perf_counter()
        next(batches)
        # Past the proofs and the making of decoders.
        enough = 0 if decoder == "cpu" else 4 * max(setup.workers, setup.batch_size)
        while loader.stats()["gpu_decoded"] < enough:
            if time.perf_counter() - began > _LONGEST_WARM_UP_S:
                break
            next(batches)

        def timed(work: Callable[[Any], object]) -> tuple[float, float]:
            """Seconds a batch, and the engines' share of the clips."""
            for _ in range(2):
                work(next(batches))
            torch.cuda.synchronize(setup.device)
            before, start, count = loader.stats()["gpu_decoded"], time.perf_counter(), 0
            while count < 4 or time.perf_counter() - start < seconds:
                work(next(batches))
                count += 1
            torch.cuda.synchronize(setup.device)
            decoded = loader.stats()["gpu_decoded"] - before
            return (time.perf_counter() - start) / count, decoded / count / setup.batch_size

        (alone_s, share), (step_s, training_share) = timed(len), timed(step)
    return {
        "clips_per_s": setup.batch_size / alone_s,
        "engines_share": share,
        "share_lost": 1 - resident_s / step_s,
        "engines_share_in_training": training_share,
    }


def show(result: Result) -> None:
    print("\nDecoding H.264     clips/s  times software  by NVDEC  a ViT-S loses")
    for size, turns in result["sizes"].items():
        for name in _DECODERS:
            turn = turns[name]
            ratio = turn["clips_per_s"] / turns["software"]["clips_per_s"]
            print(
                f"  {size:8}{name:9}{turn['clips_per_s']:7.1f}{ratio:16.2f}"
                f"{turn['engines_share']:10.0%}{turn['share_lost']:15.1%}"
            )
