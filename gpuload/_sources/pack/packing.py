"""Packing one clip's RGB or flow. This runs in the worker processes."""

from dataclasses import dataclass, field

from gpuload._decode.flow import USUAL_BOUND
from gpuload._decode.images import Images
from gpuload._decode.tiff import TiffStack
from gpuload._decode.video.software import Video
from gpuload._decode.webp import AnimatedWebp
from gpuload._formats.pack.bundle import Bundle
from gpuload._formats.pack.shards import ShardWriter
from gpuload._plan.fields import PixelRole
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


def pack_one(
    files: LooseFiles,
    modality: PixelRole,
    clip: int,
    settings: Settings,
    writer: ShardWriter,
    stamp: int,
) -> Packed:
    """`stamp` is taken first, so that a file which changes meanwhile is packed again."""
    path, result = files.paths[clip], Packed()
    with files.open(modality, clip) as decoder:
        writer.begin()
        if isinstance(decoder, Images):
            table, result.warnings = copies.copy_images(decoder, writer)
        elif isinstance(decoder, AnimatedWebp):
            writer.add(decoder.blob.whole())
            table = Bundle({"kind": "webp"}, {})
        elif isinstance(decoder, TiffStack):
            table = copies.copy_stack(decoder, writer)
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
            table.facts["whole_share"] = decoder.index.whole_share
            if damaged := int(decoder.index.frames["damaged"].sum()):
                result.warnings.append(f"{path} has {damaged:,} damaged frames")
    result.packed_bytes = writer.commit(table, MODALITIES.index(modality), clip, stamp)
    result.warnings += filter(None, [decoder.info.warning])
    return result
