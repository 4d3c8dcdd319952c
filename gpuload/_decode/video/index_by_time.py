"""Indexing a video without decoding it, where its timestamps are sound.

That takes a container that stores them, and packets whose own headers show one picture each.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._decode.video import faults, headers
from gpuload._decode.video.codec import Codec
from gpuload._decode.video.demux import Demuxer
from gpuload._decode.video.index import FRAME, VideoIndex
from gpuload._decode.video.scan import Scan, mark_damage

_SOUND_CONTAINERS = ("mov", "matroska")
_PROGRESSIVE = 1


def index_by_timestamps(
    file: Demuxer, kept: list[Any] | None, listed_keys: set[int] | None = None
) -> VideoIndex | None:
    """None if the timestamps cannot be trusted. The packets read are appended to `kept`.

    With `listed_keys`, no packet is looked into: each is a picture, and those are the key frames.
    """
    describe = headers.describer(file.codec, file.header)
    # The two fields of an interlaced picture may come as two packets.
    interlaced = (
        file.codec in ("h264", "hevc") and file.stream.codec_context.field_order > _PROGRESSIVE
    )
    if file.format not in _SOUND_CONTAINERS or describe is None or interlaced:
        return None
    scan = Scan(file)
    described, keys, hidden = [], [], []
    for number, packet in enumerate(scan):
        flags = headers.PICTURE if listed_keys else describe(memoryview(packet))
        if not flags & headers.PICTURE or packet.pts is None:
            return None
        if number in listed_keys if listed_keys else packet.is_keyframe and flags & headers.INTRA:
            if packet.has_sidedata("new_extradata"):
                return None
            keys.append(number)
        if packet.is_discard:
            hidden.append(number)
        described.append(flags)
        if kept is not None:
            kept.append(packet)
    if keys[:1] != [0]:
        return None

    packets, kinds = scan.table(), np.array(described)
    times = packets["time"]
    order = np.argsort(times, kind="stable")
    if not _agree(file, times, order, keys, kinds):
        return None
    shown = order[~np.isin(order, hidden)] if hidden else order
    if not len(shown) or times[shown[0]] < times[0]:
        return None
    frames = np.zeros(len(shown), FRAME)
    frames["packet"] = frames["last"] = shown
    # By time, not by position: the leading frames of an open GOP need the GOP before.
    frames["key"] = np.take(keys, np.searchsorted(times[keys], times[shown], side="right") - 1)
    if (frames["key"] > frames["packet"]).any():
        return None
    frames["seconds"] = times[shown] * float(file.stream.time_base)
    layers = kinds // headers.LAYER
    packets["spare"] = (kinds & headers.SPARE > 0) & (layers == layers.max())
    mark_damage(frames, faults.before_losses(file, packets))
    depth = _reorder_depth(order)
    return VideoIndex(packets, frames, depth, checksummed=False, cut_short=scan.cut_short)


def _reorder_depth(order: NDArray[np.intp]) -> int:
    """The most frames that are decoded before one frame and shown after it."""
    return min(int((order - np.arange(len(order))).max()), 16)


def _agree(
    file: Demuxer,
    times: NDArray[np.int64],
    order: NDArray[np.intp],
    keys: list[int],
    kinds: NDArray[np.int64],
) -> bool:
    """Whether the timestamps and key frames fit what the packets say about themselves."""
    if (np.diff(times[order]) == 0).any() or (np.diff(times[keys]) < 0).any():
        return False
    changes = np.flatnonzero(kinds & headers.NEW_PARAMETERS)
    if len(changes) and not all(kinds[k] & headers.PARAMETERS for k in keys if k > changes[0]):
        return False
    if not _reorder_depth(order):
        # Some muxers number the packets as they come, which is false if the stream reorders.
        if file.codec == "hevc":
            context = Codec(file).context
            context.open()  # which reads the parameter sets, and no picture
            return not context.has_b_frames
        return not (kinds & headers.BIDIRECTIONAL).any()
    return file.codec in ("h264", "hevc")
