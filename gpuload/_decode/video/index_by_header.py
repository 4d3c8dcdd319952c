"""Indexing a long remote MP4 from its header's tables, with none of its pictures fetched.

FFmpeg works out the packets' times, edit lists included, over zeros in place of their data. What
only the packets themselves can tell is checked when a clip needs them.
"""

from contextlib import closing

import numpy as np

from gpuload._decode.video import faults, headers
from gpuload._decode.video.demux import Demuxer
from gpuload._decode.video.index import VideoIndex
from gpuload._decode.video.index_by_time import index_by_timestamps
from gpuload._decode.video.mp4 import boxes
from gpuload._io.blob import Blob


class HeaderIndex(VideoIndex):
    """It takes each packet for one picture, and none for spare, until `confirm` has seen it."""

    @classmethod
    def of(cls, index: VideoIndex) -> "HeaderIndex":
        return cls(index.packets.copy(), index.frames, index.reorder_depth, False, False)

    def confirm(self, file: Demuxer, key: int, last: int) -> bool:
        """Whether these packets are what the header made them out to be."""
        describe, packets = headers.describer(file.codec, file.header), self.packets[key : last + 1]
        assert describe is not None
        places = zip(packets["position"].tolist(), packets["size"].tolist(), strict=True)
        kinds = np.array([describe(memoryview(file.blob.read(*place))) for place in places])
        unforeseen = headers.NEW_PARAMETERS | (0 if self.reorder_depth else headers.BIDIRECTIONAL)
        if not (kinds[0] & headers.INTRA and (kinds & headers.PICTURE).all()):
            return False
        # HEVC's record counts the temporal layers. Only the top one has packets to spare.
        if file.codec == "h264" or (file.codec == "hevc" and file.header[21] >> 3 & 7 == 1):
            packets["spare"] = (kinds & headers.SPARE > 0) & (kinds < headers.LAYER).all()
        return not (kinds & unforeseen).any()


class _Fading(Blob):
    """Zeros, from when it is `blank`."""

    is_remote = True
    blank = False

    def __init__(self, blob: Blob) -> None:
        self._blob, self.name = blob, blob.name

    @property
    def size(self) -> int:
        return self._blob.size

    def identity(self) -> str:
        return self._blob.identity()

    def read(self, offset: int, count: int) -> bytes:
        return self._blob.read(offset, count)

    def read_some(self, offset: int, count: int) -> bytes:
        if self.blank:
            return bytes(max(min(count, self.size - offset), 0))
        return self._blob.read_some(offset, count)

    def part(self, start: int, stop: int, name: str) -> Blob:
        return self._blob.part(start, stop, name)


def index_by_header(blob: Blob) -> HeaderIndex | None:
    """None unless it is a whole MP4 with all its tables in its header, and they are sound."""
    if blob.read(4, 4) != b"ftyp":
        return None
    fading = _Fading(blob)
    with closing(Demuxer(fading, probe=False)) as file:
        header = next(boxes(blob.read, (0, blob.size), b"moov"), (0, 0))
        if any(boxes(blob.read, header, b"mvex")) or faults.is_cut(file):
            return None
        entries = [(each.pos, each.size, each.is_keyframe) for each in file.stream.index_entries]
        keys = {number for number, (_, _, is_key) in enumerate(entries) if is_key}
        fading.blank = True
        index = index_by_timestamps(file, None, keys) if keys else None
    # A codec's parser, shown zeros, may have dropped or split packets.
    if index is None or index.packets[["position", "size"]].tolist() != [e[:2] for e in entries]:
        return None
    return HeaderIndex.of(index)
