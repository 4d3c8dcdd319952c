"""The two workloads: their files, their random draws, and the check of a batch."""

import hashlib
import io
import math
import pickle
import random
import struct
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import google_crc32c
import lmdb
import numpy as np
from PIL import Image

from bench import footage
from bench.reference import WrongOutputError
from bench.workloads import MEAN, RATIO, STD, Batch

IMAGE_SIZE = (500, 375)  # the commonest in ImageNet
VIDEO_SHAPE = (29, 118, 118, 1)
SHARDS = 4
_VERSION = 1
_ROWS_CHECKED = 8


@dataclass(frozen=True)
class Workload:
    name: str
    summary: str
    count: int
    batch_size: int
    shape: tuple[int, ...]  # of one sample of the output
    mean: tuple[float, ...]
    std: tuple[float, ...]
    packed = False


IMAGES = Workload(
    "lmdb", "500x375 JPEG, random resized crop to 224, flip", 2048, 64, (3, 224, 224), MEAN, STD
)
VIDEOS = Workload(
    "tfrecord",
    "raw 29x118x118 video, random crop to 112, flip",
    1024,
    32,
    (1, 29, 112, 112),
    (0.5,),
    (50 / 255,),
)


@dataclass(frozen=True)
class Setup:
    workload: Workload
    root: Path
    workers: int
    device = "cpu"

    @property
    def lmdb(self) -> str:
        return str(self.root / "images.lmdb")

    def shard(self, number: int | str) -> str:
        return str(self.root / f"videos-{number}.tfrecord")


class Job(NamedTuple):
    """One sample. Each record's label is its number."""

    label: int
    left: float
    top: float
    width: float
    height: float
    flipped: bool


def draw_image_job(label: int, width: int, height: int) -> Job:
    """As `RandomResizedCrop` and `RandomHorizontalFlip` draw."""
    flipped = random.random() < 0.5
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(RATIO[0]), math.log(RATIO[1])))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return Job(label, left, top, across, down, flipped)
    return Job(label, 0, 0, width, height, flipped)


def draw_video_job(label: int) -> Job:
    side = VIDEOS.shape[-1]
    left, top = (random.randint(0, VIDEO_SHAPE[1] - side) for _ in range(2))
    return Job(label, left, top, side, side, random.random() < 0.5)


def prepare(files: Sequence[Path], cache: Path) -> Path:
    """Makes both data sets once, and gives their folder."""
    digest = hashlib.sha256(b"".join([bytes(_VERSION), *map(Path.read_bytes, files)]))
    setup = Setup(IMAGES, cache.resolve() / f"records-{digest.hexdigest()[:16]}", 0)
    if not (done := setup.root / "done").exists():
        print(f"Making {setup.root}", file=sys.stderr)
        setup.root.mkdir(parents=True, exist_ok=True)
        scenes = [footage.real(file) for file in files] or [footage.synthetic(0)]
        _write_images(setup, [picture for scene in scenes for picture in scene])
        _write_videos(setup)
        done.touch()
    return setup.root


def _write_images(setup: Setup, pictures: list[np.ndarray]) -> None:
    """Each image is cut from four pictures side by side, since enlarging would lose detail."""
    rng, files = np.random.default_rng(0), []
    for four in rng.integers(len(pictures), size=(256, 2, 2)):
        mosaic = np.vstack([np.hstack([pictures[i] for i in row]) for row in four])
        image = Image.fromarray(mosaic).crop((0, 0, *IMAGE_SIZE))
        image.save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(np.frombuffer(file.getvalue(), np.uint8))
    keys = [b"%08d" % label for label in range(IMAGES.count)]
    with (
        lmdb.open(setup.lmdb, subdir=False, map_size=1 << 32) as environment,
        environment.begin(write=True) as transaction,
    ):
        for label, key in enumerate(keys):
            transaction.put(key, pickle.dumps([files[label % len(files)], label], 5))
        transaction.put(b"__keys__", pickle.dumps(keys, 5))


def _video(label: int) -> np.ndarray:
    """Raw pixels cost the same whatever they show, and noise shows up any misplaced one."""
    return np.random.default_rng(label).integers(256, size=VIDEO_SHAPE, dtype=np.uint8)


def _write_videos(setup: Setup) -> None:
    for shard in range(SHARDS):
        with open(setup.shard(shard), "wb") as out, open(f"{out.name}.idx", "w") as index:
            for label in range(shard, VIDEOS.count, SHARDS):
                payload = _example(_video(label).tobytes(), label)
                record = b"".join(_checked(struct.pack("<Q", len(payload)), payload))
                print(out.tell(), len(record), file=index)  # for the tfrecord package
                out.write(record)


def _checked(*parts: bytes) -> Iterator[bytes]:
    for part in parts:
        crc = google_crc32c.value(part)
        yield part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _example(video: bytes, label: int) -> bytes:
    def varint(number: int) -> bytes:
        return (
            bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)
        )

    def field(number: int, data: bytes) -> bytes:
        return bytes([number << 3 | 2]) + varint(len(data)) + data

    features = {b"video": field(1, field(1, video)), b"label": field(3, field(1, varint(label)))}
    return field(1, b"".join(field(1, field(1, k) + field(2, v)) for k, v in features.items()))


def _expected(job: Job, setup: Setup) -> np.ndarray:
    if setup.workload == VIDEOS:
        rows, columns = (slice(int(at), int(at + job.width)) for at in (job.top, job.left))
        levels = _video(job.label)[:, rows, columns].transpose(3, 0, 1, 2)
    else:
        with (
            lmdb.open(setup.lmdb, subdir=False, readonly=True, lock=False) as environment,
            environment.begin() as transaction,
        ):
            file, _ = pickle.loads(transaction.get(b"%08d" % job.label))
        box = job.left, job.top, job.left + job.width, job.top + job.height
        image = Image.open(io.BytesIO(file.tobytes())).resize(IMAGES.shape[1:], Image.BILINEAR, box)
        levels = np.asarray(image).transpose(2, 0, 1)
    return levels[..., ::-1] if job.flipped else levels


def check(batch: Batch, setup: Setup, bound: float) -> float:
    """Returns the mean error of the worst sample, in levels of 255."""
    workload, pixels = setup.workload, batch.pixels
    shape = (workload.batch_size, *workload.shape)
    if pixels.shape != shape or pixels.dtype != np.float32:
        raise WrongOutputError(f"got {pixels.dtype} {pixels.shape}; expected float32 {shape}")
    mean, std = (
        np.reshape(v, (-1, *[1] * (len(shape) - 2))) for v in (workload.mean, workload.std)
    )
    error = max(
        float(np.abs((sample * std + mean) * 255 - _expected(job, setup)).mean())
        for sample, job in zip(pixels[:_ROWS_CHECKED], batch.jobs, strict=False)
    )
    if not error < bound:
        raise WrongOutputError(f"mean error {error:.2f} levels, over {bound}")
    return error
