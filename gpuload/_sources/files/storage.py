"""One clip's media, opened: its RGB frames and its flow."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._decode.decoder import Frames
from gpuload._decode.images import ImageFiles
from gpuload._decode.video.demux import Location
from gpuload._decode.video.software import Video
from gpuload._io.paths import PathList
from gpuload._sources.files.flow import Flow, find_flow
from gpuload._sources.files.frame_names import list_folder


@dataclass(frozen=True)
class Footage:
    """`numbers` are the file numbers, counted from the first; for flow, one for each x, y pair."""

    frames: Frames
    numbers: Sequence[int]
    times: NDArray[np.float64] | None = None
    warning: str | None = None


class Storage(Protocol):
    """Where the media of a catalogue lie. What must be closed is left to `resources`."""

    def rgb(self, index: int, resources: ExitStack) -> Footage: ...
    def flow(self, index: int, resources: ExitStack) -> Footage: ...


def cut_short_warning(path: str, frames: int) -> str:
    return f"{path} is cut short; its {frames} whole frames are used"


def video_footage(video: Video, path: str) -> Footage:
    warning = cut_short_warning(path, len(video)) if video.index.cut_short else None
    return Footage(video, range(len(video)), video.times, warning)


@dataclass(frozen=True)
class LooseFiles:
    """Videos and frame folders, as people have them."""

    paths: PathList
    flow_root: str | None
    flow_bound: float
    with_rgb: bool
    short_side: int = 0  # what large JPEGs may shrink to as they are decoded

    def rgb(self, index: int, resources: ExitStack) -> Footage:
        path = self.paths[index]
        if os.path.isdir(path):
            series = list_folder(path).rgb(path)
            images = ImageFiles(len(series), series.path, short_side=self.short_side)
            return Footage(images, series.from_first())
        if not os.path.exists(path):
            raise BadData("there is no such file or folder")
        return video_footage(resources.enter_context(Video(Location(path))), path)

    def flow_of(self, index: int) -> Flow:
        name = self.paths.name(index)
        return find_flow(self.paths.root, name, self.flow_root, with_rgb=self.with_rgb)

    def flow(self, index: int, resources: ExitStack) -> Footage:
        flow = self.flow_of(index)
        return Footage(flow.frames(self.flow_bound, self.short_side), flow.x.from_first())
