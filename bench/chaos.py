"""Kill and stop a loader's processes at random, and compare its stream with an undisturbed one.

For the stand-in driver, give --device cuda with LD_LIBRARY_PATH=build/standin:build/standin/video.
"""

import argparse
import hashlib
import json
import random
import signal
import statistics
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import gpuload
from bench.slow_store import slow_store
from bench.synthetic import as_video, frame_folders
from gpuload import transforms as T

WORKERS = 2
FAULTS = [
    ("worker", signal.SIGKILL),
    ("worker", signal.SIGKILL),
    ("worker", signal.SIGSTOP),
    ("fork server", signal.SIGKILL),
    ("loader", signal.SIGKILL),
    ("loader", signal.SIGSTOP),
]
REMOTE_FAULTS = [("fetcher", signal.SIGKILL), ("fetcher", signal.SIGSTOP)] * 2
# More than are prefetched, so that two faults never fall on one sample, which would then be bad.
CALM_BATCHES = 8
BUCKETS = [gpuload.Bucket((48, 64), 4, batch_size=3), gpuload.Bucket((64, 48), 8, batch_size=2)]
RECOVERY_LIMIT_S = 2.0
GROWTH_LIMIT_BYTES = 16 << 20


def make_source(paths: list[Any], options: argparse.Namespace) -> Any:
    if options.episodes:
        return gpuload.LeRobot(paths[0], delta_timestamps={"rgb": [-0.1, 0], "action": [0, 0.1]})
    return gpuload.Clips(
        paths, frames=gpuload.Windows(3) if options.windows else gpuload.Segments(4)
    )


def write_episodes(root: Path) -> Path:
    from bench import episodes  # which needs pyarrow

    films = np.random.default_rng(0).integers(256, size=(2, 60, 8, 8, 3), dtype=np.uint8)
    top, wrist = films.repeat(8, 2).repeat(8, 3)
    return episodes.write(root, [12] * 5, {"rgb": top.__getitem__, "wrist": wrist.__getitem__})


def make_loader(paths: list[Any], decoder: str, options: argparse.Namespace) -> gpuload.Loader:
    shape: dict[str, Any] = {"buckets": BUCKETS} if options.buckets else {"batch_size": 3}
    return gpuload.Loader(
        make_source(paths, options),
        transforms=[T.RandomResizedCrop(32), T.RandomHorizontalFlip()],
        shuffle=not options.windows,
        num_workers=WORKERS,
        device=options.device,
        decoder=decoder,
        framework="dlpack",
        **shape,
    )


def digests(loader: gpuload.Loader) -> Iterator[bytes]:
    """Each batch is read two steps late, so that one overwritten while held would show."""
    held: list[dict[str, Any]] = []
    while True:
        for batch in loader:
            held.append(batch)
            if len(held) > 2:
                old = held.pop(0)
                arrays = (
                    old[name]._to_host() for name in ("rgb", "wrist", "action") if name in old
                )
                yield hashlib.sha256(b"".join(map(bytes, [*arrays, old["index"]]))).digest()


def victim(loader: gpuload.Loader, kind: str, rng: random.Random) -> psutil.Process | None:
    process = psutil.Process(loader.pid)
    if kind == "fetcher":
        return next((p for p in process.children(True) if "remote.fetcher" in command(p)), None)
    for _ in range(("loader", "fork server", "worker").index(kind)):
        process = rng.choice(
            [child for child in process.children() if command(child) == command(process)]
        )
    return process


def command(process: psutil.Process) -> str:
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


def usage() -> np.ndarray:
    """Resident bytes and descriptors of this process and all below it."""
    tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return np.sum([(process.memory_info().rss, process.num_fds()) for process in tree], axis=0)


def disturb(
    loader: gpuload.Loader, faults: int, seed: int, remote: bool
) -> tuple[list[bytes], dict[str, Any]]:
    rng, stream = random.Random(seed), digests(loader)
    detected: list[float] = []
    warnings.simplefilter("always", gpuload.LoaderWarning)
    warnings.showwarning = lambda *_, **__: detected.append(time.monotonic())

    seen = list(islice(stream, 4 * CALM_BATCHES))
    kinds: Counter[str] = Counter()
    recoveries, usages = [], []
    for _ in range(faults):
        kind, blow = rng.choice(FAULTS + REMOTE_FAULTS * remote)
        kinds[f"{kind} {blow.name}"] += 1
        time.sleep(rng.random() / 200)
        detected.clear()
        while (process := victim(loader, kind, rng)) is None:  # It may have died with a worker.
            seen.append(next(stream))
        process.send_signal(blow)
        if kind == "fetcher":  # which is replaced without a warning
            detected.append(time.monotonic())
        while not detected:
            seen.append(next(stream))
        recoveries.append(time.monotonic() - detected[0])
        seen += islice(stream, CALM_BATCHES)
        usages.append(usage())

    part = max(faults // 10, 1)
    growth = np.median(usages[-part:], axis=0) - np.median(usages[:part], axis=0)
    return seen, {
        "faults": dict(sorted(kinds.items())),
        "restarts": loader.stats()["restarts"],
        "share_by_nvdec": loader.stats()["gpu_decoded"] / loader.stats()["samples"],
        "median_recovery_s": round(statistics.median(recoveries), 3),
        "longest_recovery_s": round(max(recoveries), 3),
        "memory_growth_bytes": int(growth[0]),
        "descriptor_growth": int(growth[1]),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nvdec", action="store_true", help="videos, decoded on the GPU")
    parser.add_argument("--remote", action="store_true", help="videos, over HTTP")
    parser.add_argument("--buckets", action="store_true", help="batches of two shapes")
    parser.add_argument("--windows", action="store_true", help="every window of videos, in order")
    parser.add_argument("--episodes", action="store_true", help="a LeRobot data set")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as root, ExitStack() as stack:
        paths = frame_folders(Path(root), clips=20, frames=8, size=(96, 64))
        if options.buckets:
            paths[::2] = frame_folders(Path(root, "tall"), clips=10, frames=8, size=(64, 96))
        if options.episodes:
            paths = [write_episodes(Path(root, "robot"))]
        elif options.nvdec or options.remote or options.windows:
            paths = list(map(as_video, paths))
        source: list[Any] = paths
        if options.remote:
            url, _ = stack.enter_context(slow_store(Path(root), 0.002))
            source = [f"{url}/{path.relative_to(root)}" for path in paths]
        decoder = "gpu" if options.nvdec else "cpu"
        with make_loader(source, decoder, options) as loader:
            seen, result = disturb(loader, options.faults, options.seed, options.remote)
        with make_loader(paths, "cpu", options) as loader:
            changed = sum(ours != calm for ours, calm in zip(seen, digests(loader), strict=False))

    result |= {"device": options.device, "batches": len(seen), "batches_changed": changed}
    print(json.dumps(result, indent=2))
    spare = 512 if options.remote else 4  # A fetcher's pools of connections fill as they will.
    is_flat = (
        result["memory_growth_bytes"] < GROWTH_LIMIT_BYTES and result["descriptor_growth"] <= spare
    )
    return 0 if not changed and is_flat and result["longest_recovery_s"] < RECOVERY_LIMIT_S else 1


if __name__ == "__main__":
    sys.exit(main())
