"""Local tar shards: against loose files and streaming loaders, and the start with a million clips.

The race is that of bench.compare. Exits with 1 if a contender fails or gives wrong output.
"""

import io
import os
import sys
import tarfile
import tempfile
import time
from itertools import islice
from pathlib import Path

import psutil

import gpuload
from bench import dataset, options, race, report, sharded
from bench.contenders import OURS, Contender
from bench.long_list import write_video
from bench.ours import endless
from bench.processes import fresh_process
from bench.workloads import WORKLOADS, Setup
from gpuload import transforms as T

LOOSE = "loose"
CONTENDERS = {
    OURS: Contender("gpuload, tar shards", "bench.sharded"),
    LOOSE: Contender("gpuload, loose files", "bench.ours"),
    "webdataset": Contender("WebDataset + torchcodec", "bench.peers.webdataset_torchcodec"),
    "litdata": Contender("LitData + torchcodec", "bench.peers.litdata_torchcodec"),
}
SHARD_CLIPS = 1000
UNINDEXED_SHARDS = 20
BATCHES = 50


def write_many_shards(root: Path, count: int) -> None:
    """Hard links to one shard of small videos with labels: `dali-*` with an index, `bare-*` not."""
    write_video(video := root / "video.mp4")
    lines = [f"v1.2 {SHARD_CLIPS}"]
    with tarfile.open(root / "shard", "w", format=tarfile.USTAR_FORMAT) as tar:
        for clip in range(SHARD_CLIPS):
            cells = []
            for suffix, data in ("cls", b"%d" % (clip % 400)), ("mp4", video.read_bytes()):
                info = tarfile.TarInfo(f"{clip:09}.{suffix}")
                info.size = len(data)
                cells.append(f"{suffix} {tar.offset + tarfile.BLOCKSIZE} {info.size} {info.name}")
                tar.addfile(info, io.BytesIO(data))
            lines.append(" ".join(cells))
    (root / "index").write_text("\n".join([*lines, ""]))
    for number in range(count):
        os.link(root / "shard", root / f"dali-{number:05}.tar")
        os.link(root / "index", root / f"dali-{number:05}.idx")
    for number in range(min(count, UNINDEXED_SHARDS)):
        os.link(root / "shard", root / f"bare-{number:05}.tar")


def start(pattern: Path, workers: int) -> dict[str, float]:
    """From `Clips(...)` to the first batch."""
    os.environ["GPULOAD_CACHE_DIR"] = str(pattern.parent / "cache")
    began = time.perf_counter()
    clips = gpuload.Clips(pattern)
    result = {"clips": len(clips), "clips_made_s": time.perf_counter() - began}
    settings = {"batch_size": 32, "shuffle": True, "device": "cpu", "num_workers": workers}
    with gpuload.Loader(
        clips, transforms=[T.RandomResizedCrop(32)], framework="numpy", **settings
    ) as loader:
        batches = endless(loader)
        next(batches)
        result["first_batch_s"] = time.perf_counter() - began
        for _ in islice(batches, BATCHES):
            pass
        server = psutil.Process(loader.pid)
        forks = [worker for fork_server in server.children() for worker in fork_server.children()]
        result["worker_private_mb"] = max(fork.memory_full_info().uss for fork in forks) / 1e6
        result["loader_resident_mb"] = server.memory_info().rss / 1e6
    return {name: round(value, 2) for name, value in result.items()}


def starts(shards: int, workers: int) -> dict[str, dict[str, float]]:
    runs = {"no index": "bare-*.tar", "DALI indexes": "dali-*.tar", "cached indexes": "dali-*.tar"}
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        write_many_shards(Path(folder), shards)
        for name, pattern in runs.items():
            with fresh_process() as process:
                results[name] = process.submit(start, Path(folder, pattern), workers).result()
            print(f"  {name:16}{results[name]}", flush=True)
    return results


def main() -> int:
    parser = options.parser(__doc__, CONTENDERS)
    parser.add_argument("--shards", type=int, default=1000, help="for the start; 0 leaves it out")
    parser.set_defaults(workloads=["video", "frames"], workers=2, rounds=5, seconds=1.0)
    args = parser.parse_args()
    entrants = {name: CONTENDERS[name] for name in args.contenders}
    workloads = [WORKLOADS[name] for name in args.workloads]
    if any(each.kind == "flow" or each.packed for each in workloads):
        parser.error("the workloads must be of videos or frames")

    root = dataset.prepare(args.footage, (each.folder for each in workloads), args.data)
    results = report.header(
        args.footage, entrants, workers=args.workers, rounds=args.rounds, seconds=args.seconds
    )
    report.print_header(results)
    with race.hosting(entrants) as hosts:
        for workload in workloads:
            sharded.write_shards(setup := Setup(workload, root, args.workers))
            result = race.run(hosts, setup, args.rounds, args.seconds)
            timed = {n: e for n, e in result["contenders"].items() if e["status"] == "ok"}
            loose = timed.pop(LOOSE, None)
            results["workloads"][workload.name] = result | {"ratio": race.ratio(timed)}
            report.print_workload(results, workload.name)
            if loose and OURS in timed:
                share = timed[OURS]["clips_per_s"]["median"] / loose["clips_per_s"]["median"]
                print(f"  tar shards: {share:.2f}x the clips/s of loose files")
    if args.shards:
        print(f"\nThe start, with {SHARD_CLIPS:,} clips in each shard")
        results["start"] = starts(args.shards, args.workers)
    report.save(results, args.json)
    return int(race.any_failed(results["workloads"]))


if __name__ == "__main__":
    sys.exit(main())
