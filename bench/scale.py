"""The serial work that caps a large machine, start-up, and growth at ten times the job."""

import argparse
import json
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

import psutil

import gpuload
from bench.ours import endless
from bench.synthetic import frame_folders
from gpuload import transforms as T

WORKERS = 2


def make_loader(paths: list[Path], frames: int, side: int, **options: Any) -> gpuload.Loader:
    clips = gpuload.Clips(paths, labels=[0] * len(paths), frames=gpuload.Dense(frames))
    transforms = [T.RandomResizedCrop(side, scale=(0.3, 1)), T.RandomHorizontalFlip()]
    return gpuload.Loader(
        clips, transforms=transforms, shuffle=True, num_workers=WORKERS, **options
    )


def cpu_s(processes: list[psutil.Process]) -> float:
    """From the scheduler's own count, which is finer than the clock tick."""
    files = (file for p in processes for file in Path(f"/proc/{p.pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def serial_work(folders: list[Path], options: dict[str, str]) -> dict[str, float]:
    with make_loader(folders * 400, 16, 224, batch_size=32, **options) as loader:
        batches, process = endless(loader), [psutil.Process(loader.pid)]
        for _ in islice(batches, 6):
            pass
        before = cpu_s(process)
        for _ in islice(batches, 60):
            pass
        loader_s = (cpu_s(process) - before) / (60 * 32)

        calls, batch = [], None
        for _ in range(30):
            time.sleep(0.2)  # the batch is ready, so the call does not wait
            began = time.perf_counter()
            batch = next(batches)
            calls.append(time.perf_counter() - began)
        del batch
    return {
        "loader_process_us_a_clip": round(loader_s * 1e6, 1),
        "trainer_next_us_a_batch": round(statistics.median(calls) * 1e6, 1),
    }


def job(paths: list[Path], frames: int, side: int, options: dict[str, str]) -> dict[str, float]:
    began = time.perf_counter()
    with make_loader(paths, frames, side, batch_size=8, **options) as loader:
        batches = endless(loader)
        next(batches)
        first_s = time.perf_counter() - began
        tree = [psutil.Process(loader.pid), *psutil.Process(loader.pid).children(recursive=True)]
        for _ in islice(batches, 8):
            pass
        before = cpu_s(tree)
        for _ in islice(batches, 40):
            pass
        return {
            "first_batch_s": round(first_s, 2),
            "cpu_ms_a_clip": round((cpu_s(tree) - before) / (40 * 8) * 1e3, 2),
            "memory_mb": round(sum(process.memory_full_info().pss for process in tree) / 1e6),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--framework", default="numpy")
    options = vars(parser.parse_args())

    with tempfile.TemporaryDirectory() as root:
        usual = frame_folders(Path(root, "usual"), clips=4, frames=160, size=(340, 256))
        large = frame_folders(Path(root, "large"), clips=4, frames=16, size=(1075, 810))
        result = {
            "serial": serial_work(usual, options),
            "10,000 clips of 16 frames": job(usual * 2500, 16, 224, options),
            "ten times the clips": job(usual * 25_000, 16, 224, options),
            "ten times the frames": job(usual * 2500, 160, 224, options),
            "ten times the area": job(large * 2500, 16, 708, options),
        }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
