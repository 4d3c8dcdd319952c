"""Packing one clip's RGB or flow. This runs in the worker processes."""

import os
import zlib
from contextlib import ExitStack
from dataclasses import dataclass, field

from gpuload._base.errors import BadData
from gpuload._decode.images import ImageFiles
from gpuload._decode.video.software import Video
from gpuload._formats.pack.shards import ShardWriter
from gpuload._sources.files.storage import LooseFiles
from gpuload._sources.pack import copies
from gpuload._sources.pack.encoding import Loss, reencode
from gpuload._sources.pack.index import MODALITIES


@dataclass(frozen=True)
class Settings:
    """Videos are copied if `crf` is None."""

    modalities: tuple[str, ...]
    crf: int | None = None
    short_side: int | None = None


@dataclass
class Packed:
    source_bytes: int = 0
    packed_bytes: int = 0
    loss: Loss | None = None
    warnings: list[str] = field(default_factory=list)


def stamp(files: LooseFiles, modality: str, clip: int) -> int:
    """A number that changes with the clip's video or folder, and is 0 if that is gone."""
    try:
        status = os.stat(files.paths[clip] if modality == "rgb" else files.flow_of(clip).x.folder)
    except (OSError, BadData):
        return 0
    return zlib.crc32(f"{status.st_size}:{status.st_mtime_ns}".encode())


def pack_one(
    files: LooseFiles,
    modality: str,
    clip: int,
    settings: Settings,
    writer: ShardWriter,
    beat: copies.Beat,
) -> Packed:
    path, result = files.paths[clip], Packed()
    before = stamp(files, modality, clip)
    with ExitStack() as resources:
        footage = (files.rgb if modality == "rgb" else files.flow)(clip, resources)
        frames = footage.frames
        writer.begin()
        if isinstance(frames, ImageFiles):
            table, result.warnings = copies.copy_images(frames, footage.numbers, writer, beat)
        elif not isinstance(frames, Video):
            table = copies.copy_levels(frames, footage.numbers, files.flow_bound, writer, beat)
        else:
            result.source_bytes = os.path.getsize(path)
            if settings.crf is None:
                table = copies.copy_video(frames, path, writer, beat)
            else:
                table, result.loss = reencode(
                    frames, settings.short_side, settings.crf, writer, beat
                )
            table.facts["cut_short"] = frames.index.cut_short
            if damaged := int(frames.index.frames["damaged"].sum()):
                result.warnings.append(f"{path} has {damaged:,} damaged frames")
    result.packed_bytes = writer.commit(table, MODALITIES.index(modality), clip, before)
    result.warnings += filter(None, [footage.warning])
    return result
