"""Where the media of a catalogue lie, and how they are opened."""

import os
import zlib
from dataclasses import dataclass
from typing import Protocol

from gpuload._base.errors import BadData
from gpuload._decode.decoder import Decoder
from gpuload._decode.images import Images
from gpuload._decode.moving import open_moving
from gpuload._decode.sound.stream import SoundFile
from gpuload._io.paths import PathList
from gpuload._io.remote import is_url
from gpuload._io.volume import LOCAL, Volume
from gpuload._plan.fields import PixelRole
from gpuload._plan.frame_plan import MediaInfo
from gpuload._sources.files.flow import Flow, find_flow
from gpuload._sources.files.frame_names import list_folder
from gpuload._sources.files.video_names import is_image


class Storage(Protocol):
    def open(self, role: PixelRole, index: int) -> Decoder: ...

    def identity(self, role: PixelRole, index: int) -> str:
        """Text that changes when the media do. Of a folder: its names, and two of its frames."""

    def sound(self, index: int) -> SoundFile: ...


def open_frames(folder: str, short_side: int = 0, volume: Volume = LOCAL) -> Images:
    listing = list_folder(folder, volume)
    series, warning = listing.rgb(folder), None
    if listing.left_out:
        warning = (
            f"{listing.left_out} is left out, as it differs from the frames in more than its last "
            "number; rename it, or move it elsewhere"
        )
    return Images(
        MediaInfo(len(series), series.from_first(), warning=warning),
        lambda numbers: [series.blob(number) for number in numbers],
        short_side=short_side,
    )


@dataclass(frozen=True)
class LooseFiles:
    """Videos and frame folders, as people have them."""

    paths: PathList
    flow_root: str | None
    flow_bound: float | None
    with_rgb: bool
    short_side: int = 0  # what large JPEGs may shrink to as they are decoded
    volume: Volume = LOCAL

    def open(self, role: PixelRole, index: int) -> Decoder:
        if role == "flow":
            return self.flow_of(index).open(self.flow_bound, self.short_side)
        path = self.paths[index]
        if self.volume.is_folder(path):
            return open_frames(path, self.short_side, self.volume)
        if not is_url(path) and not self.volume.exists(path):  # Reading a URL gives the reason.
            raise BadData("there is no such file or folder")
        blob = self.volume.blob(path)
        if is_image(path, blob):
            return Images(MediaInfo.of(1), lambda _: [blob], short_side=self.short_side)
        return open_moving(blob)

    def identity(self, role: PixelRole, index: int) -> str:
        path = self.paths[index]
        if role == "flow":
            series = self.flow_of(index).x
        elif self.volume.is_folder(path):
            series = list_folder(path, self.volume).rgb(path)
        else:
            return self.volume.blob(path).identity()
        # A frame that is overwritten leaves its folder as it was. The first gives the clip's size.
        ends = ":".join(series.blob(number).identity() for number in (0, len(series) - 1))
        if is_url(path := series.folder):  # A store's version of a folder lasts only for one run.
            return f"{ends}:{zlib.crc32(os.fsencode('/'.join(sorted(self.volume.names(path)))))}"
        return f"{ends}:{self.volume.version(path)}"

    def sound(self, index: int) -> SoundFile:
        return SoundFile(self.volume.blob(self.paths[index]))

    def flow_of(self, index: int) -> Flow:
        name = self.paths.name(index)
        return find_flow(self.paths.root, name, self.flow_root, self.volume, with_rgb=self.with_rgb)
