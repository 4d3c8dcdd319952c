"""A list of a million clips: the time to its first batch, and the memory that it adds."""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

import av
import numpy as np
import psutil

import gpuload
from bench.ours import endless
from bench.processes import fresh_process
from gpuload import transforms as T

WORKERS = 2
CLASS_CLIPS = 1000
BATCHES = 100
# The header of each kind of list, and its line for one clip.
LISTS = {
    "list.txt": ("", "{folder}/{name}.mp4 {label}\n"),
    "list.csv": ("path,label\n", "{folder}/{name}.mp4,{folder}\n"),
}


def write_video(path: Path) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25)
        stream.width, stream.height = 64, 48
        for level in range(16):
            pixels = np.full((48, 64, 3), level * 16, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())


def make_data(root: Path, count: int) -> None:
    """Class folders of hard links to one small video, and each kind of list."""
    root.mkdir(parents=True)
    write_video(video := root / ".video.mp4")
    rows = [
        {
            "label": str(i // CLASS_CLIPS),
            "folder": f"class_{i // CLASS_CLIPS:04}",
            "name": f"{i:025}",
        }
        for i in range(count)
    ]
    for start in range(0, count, CLASS_CLIPS):
        (folder := root / rows[start]["folder"]).mkdir()
        first, *others = (f"{folder}/{r['name']}.mp4" for r in rows[start : start + CLASS_CLIPS])
        shutil.copy(video, first)  # A file can have only so many links.
        for other in others:
            os.link(first, other)
    for name, (header, line) in LISTS.items():
        (root / name).write_text(header + "".join(map(line.format_map, rows)))


def cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(root: Path, kind: str) -> dict[str, float]:
    """From `Clips(...)` to the first batch. The CPU time is that of all processes together."""
    paths = sorted(map(str, root.glob("*/*.mp4"))) if kind == "paths" else None
    trainer = psutil.Process()
    began, cpu_before = time.perf_counter(), cpu_s([trainer])
    clips = gpuload.Clips(paths or root, annotations=root / kind if kind in LISTS else None)
    options = {"batch_size": 32, "shuffle": True, "device": "cpu", "num_workers": WORKERS}
    with gpuload.Loader(clips, transforms=[T.RandomResizedCrop(32)], **options) as loader:
        batches = endless(loader)
        next(batches)
        result = {
            "first_batch_s": time.perf_counter() - began,
            "first_batch_cpu_s": cpu_s([trainer, *trainer.children(recursive=True)]) - cpu_before,
        }
        for _ in islice(batches, BATCHES):
            pass
        server = psutil.Process(loader.pid)
        workers = [worker for fork_server in server.children() for worker in fork_server.children()]
        memory = [worker.memory_full_info() for worker in workers]
        return result | {
            "worker_private_mb": max(used.uss for used in memory) / 1e6,
            "worker_proportional_mb": max(used.pss for used in memory) / 1e6,
            "worker_resident_mb": max(used.rss for used in memory) / 1e6,
            "loader_resident_mb": server.memory_info().rss / 1e6,
        }


def medians(root: Path, kind: str, rounds: int) -> dict[str, float]:
    results = []
    for _ in range(rounds):
        with fresh_process() as process:
            results.append(process.submit(measure, root, kind).result())
    return {name: round(statistics.median(r[name] for r in results), 2) for name in results[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the data here, and use it again")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        short, long = (Path(options.folder or temporary, str(n)) for n in (1000, options.clips))
        for root in (short, long):
            if not (root / "list.csv").exists():
                make_data(root, int(root.name))
        result = {"1,000 clips from list.txt": medians(short, "list.txt", options.rounds)}
        for kind in (*LISTS, "paths", "folder"):
            result[f"{options.clips:,} clips from {kind}"] = medians(long, kind, options.rounds)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
