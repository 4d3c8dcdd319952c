"""Clips a second over HTTP with a delay on each request, against the same files on disk.

Each run has a new loader and meets no clip twice, so every byte is fetched.
Workers get half of the cores by default: the server, which a real store runs elsewhere, needs
some. `cpu_ms` counts every process of the loader, and not the server.
"""

import argparse
import importlib
import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
import psutil
from PIL import Image

import gpuload
from bench import footage
from bench.slow_store import slow_store
from gpuload import transforms as T

BATCH, SHARDS, WARM_S = 8, 8, 0.7
FRAMES_A_FOLDER = 48
GOP, RATE, LONG_S = 50, 25, 1200
DENSE, SEGMENTS = gpuload.Dense(16, 2), gpuload.Segments(8)
CASES = [
    ("videos", DENSE),
    ("videos in shards", DENSE),
    ("frames in shards", DENSE),
    ("frames in a pack", DENSE),
    ("frames in shards", SEGMENTS),
    ("frames in a pack", SEGMENTS),
]


def encode(path: Path, pictures: list[np.ndarray]) -> None:
    height, width, _ = pictures[0].shape
    with av.open(str(path), "w") as container:
        options = {"x264-params": f"keyint={GOP}:scenecut=0", "preset": "faster"}
        stream = container.add_stream("libx264", RATE, options, width=width, height=height)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())


def repeat(video: Path, path: Path, seconds: int) -> None:
    with av.open(str(video)) as source, av.open(str(path), "w") as container:
        model = source.streams.video[0]
        stream = container.add_stream_from_template(model)
        packets = [(bytes(p), p.pts, p.dts, p.is_keyframe) for p in source.demux(model) if p.size]
        for turn in range(seconds * RATE // len(packets)):
            for data, pts, dts, is_key in packets:
                packet, shift = av.Packet(data), turn * model.duration
                packet.stream, packet.time_base, packet.is_keyframe = (
                    stream,
                    model.time_base,
                    is_key,
                )
                packet.pts, packet.dts = pts + shift, dts + shift
                container.mux(packet)


def link(file: Path, count: int) -> list[str]:
    """As many names for one file, which a client must take for as many objects."""
    names = [f"{file.stem}{number:05}{file.suffix}" for number in range(count)]
    for name in names:
        os.link(file, file.with_name(name))
    return names


def write_shard(path: Path, clips: int, files: dict[str, bytes]) -> None:
    with tarfile.open(path, "w") as shard:
        for clip in range(clips):
            for suffix, data in files.items():
                member = tarfile.TarInfo(f"clip{clip:04}.{suffix}")
                member.size = len(data)
                shard.addfile(member, io.BytesIO(data))


def make_data(root: Path, clips: int) -> dict[str, list[str] | str]:
    """The names under `root` of each case. Frames, which are quicker, get three times the clips."""
    pictures, frames = footage.synthetic(0), {}
    encode(root / "video.mp4", pictures)
    repeat(root / "video.mp4", root / "long.mp4", LONG_S)
    for number, picture in enumerate(pictures[:FRAMES_A_FOLDER]):
        Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", quality=80)
        frames[f"{number:04}.jpg"] = file.getvalue()
    write_shard(root / "videos.tar", clips // SHARDS, {"mp4": (root / "video.mp4").read_bytes()})
    write_shard(root / "frames.tar", 3 * clips // SHARDS, frames)
    shards = link(root / "frames.tar", SHARDS)
    pack = [sys.executable, "-m", "gpuload", "pack", str(root / "frames0*.tar"), str(root / "pack")]
    subprocess.run(pack, check=True, capture_output=True)
    return {
        "videos": link(root / "video.mp4", clips),
        "videos in shards": link(root / "videos.tar", SHARDS),
        "frames in shards": shards,
        "frames in a pack": "pack",
    }


def under(root: object, names: list[str] | str) -> list[str] | str:
    return f"{root}/{names}" if isinstance(names, str) else [f"{root}/{name}" for name in names]


def cpu_s(server: int) -> float:
    tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(each.cpu_times()[:2]) for each in tree if each.pid != server)


def run_for(batches: Iterator[Any], most: int, seconds: float) -> int:
    """How many clips came, of at most `most`."""
    began, clips = time.perf_counter(), 0
    for _ in islice(batches, most // BATCH):
        clips += BATCH
        if time.perf_counter() - began > seconds:
            break
    return clips


def measure(
    batches: Iterator[Any], most: int, seconds: float, server: int, waited: Callable[[], float]
) -> dict[str, float]:
    next(batches)
    run_for(batches, most // 5, WARM_S)
    cpu, wait, began = cpu_s(server), waited(), time.perf_counter()
    clips = run_for(batches, 3 * most // 4, seconds)
    return {
        "clips_per_s": clips / (time.perf_counter() - began),
        "cpu_ms": 1000 * (cpu_s(server) - cpu) / clips,
        "fetch_wait_ms": 1000 * (waited() - wait) / clips,
    }


def ours(clips: gpuload.Clips, workers: int, seconds: float, server: int) -> dict[str, float]:
    augment = [T.RandomResizedCrop(224), T.RandomHorizontalFlip()]
    options = {"batch_size": BATCH, "shuffle": True, "num_workers": workers, "device": "cpu"}
    with gpuload.Loader(clips, transforms=augment, **options) as loader:
        return measure(
            iter(loader), len(clips), seconds, server, lambda: loader.stats()["fetch_wait_s"]
        )


def webdataset_batches(urls: list[str], is_dense: bool, workers: int) -> Iterator[Any]:
    """It reads each shard from end to end, and shuffles only within a small buffer."""
    import torch
    import webdataset
    from torchcodec.decoders import VideoDecoder, decode_jpeg
    from torchvision.transforms import v2

    augment = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])

    def decode(sample: dict[str, Any]) -> Any:
        if "mp4" in sample:
            video = VideoDecoder(sample["mp4"], num_ffmpeg_threads=1)
            start = int(torch.randint(len(video) - 31, ()))
            clip = video.get_frames_in_range(start, start + 32, 2).data
        else:
            step = FRAMES_A_FOLDER // 8
            numbers = (torch.randint(step, (8,)) + step * torch.arange(8)).tolist()
            if is_dense:
                start = int(torch.randint(FRAMES_A_FOLDER - 31, ()))
                numbers = range(start, start + 32, 2)
            files = [bytearray(sample[f"{number:04}.jpg"]) for number in numbers]
            clip = torch.stack([decode_jpeg(torch.frombuffer(f, dtype=torch.uint8)) for f in files])
        return augment(clip).transpose(0, 1).float().div_(255)

    torch.set_num_threads(1)
    dataset = webdataset.WebDataset(urls, shardshuffle=SHARDS).shuffle(32, initial=32).map(decode)
    yield from torch.utils.data.DataLoader(dataset, BATCH, num_workers=workers)


def long_video(root: Path, url: str) -> dict[str, float]:
    """Each clip has a loader of its own, and so fetches the header again."""
    with av.open(str(root / "long.mp4")) as container:
        sizes = np.array([entry.size for entry in container.streams.video[0].index_entries])
    size = (root / "long.mp4").stat().st_size
    header, ratios = size - int(sizes.sum()), []
    for start in (7013, 15040, 29100):
        frames = list(range(start, start + 32, 2))
        with gpuload.Loader(
            gpuload.Clips(f"{url}/long.mp4", frames=frames), device="cpu"
        ) as loader:
            next(iter(loader))
            own = sizes[start // GOP * GOP : (frames[-1] // GOP + 1) * GOP].sum()
            ratios.append(round((loader.stats()["fetched_bytes"] - header) / int(own), 2))
    return {"file_bytes": size, "header_bytes": header, "fetched_over_own_gops": ratios}


def summary(runs: list[dict[str, float]]) -> dict[str, Any]:
    rates = [round(run["clips_per_s"], 1) for run in runs]
    medians = {name: round(statistics.median(run[name] for run in runs), 2) for name in runs[0]}
    return medians | {"spread": [min(rates), max(rates)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--clips", type=int, default=640)
    parser.add_argument("--seconds", type=float, default=2, help="of each run, at most")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=max(len(os.sched_getaffinity(0)) // 2, 1))
    parser.add_argument(
        "--no-peer", action="store_true", help="torchcodec needs FFmpeg's libraries"
    )
    options = parser.parse_args()
    if not options.no_peer:
        importlib.import_module("torchcodec.decoders")  # to fail early

    with (
        tempfile.TemporaryDirectory() as root,
        slow_store(Path(root), options.delay_ms / 1000) as (url, server),
    ):
        os.environ["GPULOAD_CACHE_DIR"] = f"{root}/cache"
        report: dict[str, Any] = {"workers": options.workers, "delay_ms": options.delay_ms}
        data = make_data(Path(root), options.clips)
        for kind, frames in CASES:
            case, names = f"{kind}, {type(frames).__name__}", data[kind]
            both = [gpuload.Clips(under(place, names), frames=frames) for place in (root, url)]
            runs = [
                [ours(clips, options.workers, options.seconds, server) for clips in both]
                for _ in range(options.runs)
            ]
            local, remote = map(summary, zip(*runs, strict=True))
            share = round(remote["clips_per_s"] / local["clips_per_s"], 2)
            report[case] = {"local": local, "remote": remote, "share_of_local": share}
            if "shards" in case and not options.no_peer:
                batches = webdataset_batches(under(url, names), frames is DENSE, options.workers)
                peer = measure(batches, len(both[0]), options.seconds, server, float)
                del peer["fetch_wait_ms"]
                report[case]["webdataset + torchcodec"] = summary([peer])
                batches.close()
        report["20-minute MP4"] = long_video(Path(root), url)
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
