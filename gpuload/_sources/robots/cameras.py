"""A camera's pictures for some timesteps: frames of a video, or images in the episode's table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._decode.decoder import Decoder
from gpuload._decode.images import Images
from gpuload._decode.kept import borrow
from gpuload._decode.video.software import Video
from gpuload._formats.parquet.pieces import value_blob
from gpuload._io.blob import Blob
from gpuload._io.pins import Pin
from gpuload._io.volume import Volume
from gpuload._plan.frame_plan import MediaInfo
from gpuload._plan.frames import Flags, Keys, Numbers, Sampler, Seconds, Times


@dataclass(frozen=True, eq=False)
class AtTimes(Sampler):
    """The frames nearest to `seconds`. `clamped` marks those that stand in for a missing step."""

    seconds: Seconds
    clamped: Flags
    tolerance_s: float
    _misses_lost_frames = True

    def _choose(
        self, count: int, times: Times, rng: np.random.Generator, random: bool, keys: Keys
    ) -> Numbers:
        assert times is not None
        numbers = []
        for second, after in zip(
            self.seconds.tolist(), times.searchsorted(self.seconds).tolist(), strict=True
        ):
            before, after = max(after - 1, 0), min(after, count - 1)
            nearest = before if second - times[before] <= times[after] - second else after
            if not abs(times[nearest] - second) <= self.tolerance_s:
                raise BadData(
                    f"it has no frame at {second:.4f} s, and the nearest is at "
                    f"{times[nearest]:.4f} s; if the video is whole, raise tolerance_s="
                )
            numbers.append(nearest)
        return np.array([numbers])

    def _padded(self, numbers: Numbers, count: int, times: Times) -> Flags:
        return self.clamped[None]


def open_video(volume: Volume, path: str, square_pixels: bool) -> Decoder:
    blob = volume.blob(path)
    decoder = borrow(path, blob.identity, partial(_open_anew, volume, blob))
    return decoder.with_square_pixels(square_pixels)


def _open_anew(volume: Volume, blob: Blob) -> Decoder:
    if not volume.exists(blob.name):
        raise BadData("there is no such file; download it, or leave its camera out of cameras=")
    return Video(blob)


def open_images(table: Blob, pin: Pin, pieces: NDArray[Any], grey: bool) -> Decoder:
    pin.check(table)
    if not pieces["size"].all():
        raise BadData("the table holds no image for this step")

    def blobs(numbers: Sequence[int]) -> list[Blob]:
        return [value_blob(table, pieces[number].item(), "its image") for number in numbers]

    def send_for(numbers: Sequence[int]) -> None:
        spans = pieces[list(numbers)][["start", "stop"]].tolist()
        table.prefetch([table.part(start, stop, "") for start, stop in spans])

    return Images(MediaInfo.of(len(pieces)), blobs, grey=grey, send_for=send_for)
