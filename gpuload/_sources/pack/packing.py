"""Packing one clip's RGB or flow. This runs in the worker processes."""

import os
import zlib
from dataclasses import dataclass, field

from gpuload._base.errors import BadData
from gpuload._decode.flow import USUAL_BOUND
from gpuload._decode.images import Images
from gpuload._decode.video.software import Video
from gpuload._decode.webp import AnimatedWebp
from gpuload._formats.pack.bundle import Bundle
from gpuload._formats.pack.shards import ShardWriter
from gpuload._io.volume import Volume
from gpuload._plan.fields import PixelRole
from gpuload._sources.files.frame_names import is_frame_name
from gpuload._sources.files.storage import LooseFiles
from gpuload._sources.pack import copies
from gpuload._sources.pack.encoding import Loss, reencode
from gpuload._sources.pack.index import MODALITIES
from gpuload._sources.pack.sound import copy_sound


@dataclass(frozen=True)
class Settings:
    """Videos are copied if `crf` is None. Otherwise `sound` says whether theirs is kept."""

    modalities: tuple[PixelRole, ...]
    crf: int | None = None
    short_side: int | None = None
    sound: bool = False


@dataclass
class Packed:
    source_bytes: int = 0
    packed_bytes: int = 0
    loss: Loss | None = None
    warnings: list[str] = field(default_factory=list)


def _version(path: str, volume: Volume) -> str:
    if os.path.exists(path):
        status = os.stat(path)
        return f"{status.st_size}:{status.st_mtime_ns}"
    if not volume.is_folder(path):
        return volume.blob(path).identity()
    names = sorted(volume.names(path))  # A remote folder has no time of its own.
    first = next(filter(is_frame_name, names), None)
    return "/".join([*names, volume.blob(os.path.join(path, first)).identity() if first else ""])


def stamp(files: LooseFiles, modality: str, clip: int) -> int:
    """A number that changes with the clip's video or folder, and is 0 if that is gone."""
    try:
        path = files.paths[clip] if modality == "rgb" else files.flow_of(clip).x.folder
        return zlib.crc32(os.fsencode(_version(path, files.volume)))
    except (OSError, BadData):
        return 0


def pack_one(
    files: LooseFiles,
    modality: PixelRole,
    clip: int,
    settings: Settings,
    writer: ShardWriter,
) -> Packed:
    path, result = files.paths[clip], Packed()
    before = stamp(files, modality, clip)
    with files.open(modality, clip) as decoder:
        writer.begin()
        if isinstance(decoder, Images):
            table, result.warnings = copies.copy_images(decoder, writer)
        elif isinstance(decoder, AnimatedWebp):
            writer.add(decoder.blob.whole())
            table = Bundle({"kind": "webp"}, {})
        elif not isinstance(decoder, Video):
            table = copies.copy_levels(decoder, files.flow_bound or USUAL_BOUND, writer)
        else:
            result.source_bytes = decoder.blob.size
            if (crf := settings.crf) is None:
                table = copies.copy_video(decoder, writer)
            else:
                table, result.loss = reencode(decoder, settings.short_side, crf, writer)
                if settings.sound:
                    table.facts["sound"] = sound = copy_sound(decoder, writer)
                    result.warnings += [f"{path}: {sound}"] * isinstance(sound, str)
            table.facts["cut_short"] = decoder.index.cut_short
            if damaged := int(decoder.index.frames["damaged"].sum()):
                result.warnings.append(f"{path} has {damaged:,} damaged frames")
    result.packed_bytes = writer.commit(table, MODALITIES.index(modality), clip, before)
    result.warnings += filter(None, [decoder.info.warning])
    return result
