"""Finding a video's index: in memory, in the cache folder, or by making it."""

from contextlib import ExitStack
from typing import Any

import av

from gpuload._base import files
from gpuload._base.recent import Recent
from gpuload._decode.video.demux import Demuxer
from gpuload._decode.video.index import INDEX_VERSION, VideoIndex
from gpuload._decode.video.index_by_decoding import index_by_decoding
from gpuload._decode.video.index_by_time import index_by_timestamps
from gpuload._decode.video.packets import PacketReader
from gpuload._io.blob import Blob

# A smaller file is read once, for both the index and the decoder, which is as quick as the cache.
SMALL_FILE_BYTES = 8 << 20
_REMEMBERED_PACKETS = 100_000
_PACKETS_AN_ENTRY = 32  # what an index costs beside its tables


_recent: Recent[VideoIndex] = Recent(_REMEMBERED_PACKETS)


def find_index(blob: Blob) -> tuple[VideoIndex, PacketReader]:
    """The index, and a reader that keeps whatever was opened and read to make it."""
    key = f"{blob.identity()}:{INDEX_VERSION}:{av.__version__}"
    if index := _recent.get(key):
        return index, PacketReader(blob, index)
    if stored := files.recall("video-index", key):
        index = VideoIndex.frombytes(stored)
        reader = PacketReader(blob, index)
    else:
        small = blob.size <= SMALL_FILE_BYTES
        index, reader = _make_index(blob, [] if small else None)
        if index.checksummed or not small:
            files.remember("video-index", key, index.tobytes())
    _recent.put(key, index, len(index.packets) + _PACKETS_AN_ENTRY)
    return index, reader


def _make_index(blob: Blob, kept: list[Any] | None) -> tuple[VideoIndex, PacketReader]:
    with ExitStack() as cleanup:
        file = Demuxer(blob, probe=False)
        cleanup.callback(file.close)
        if index := index_by_timestamps(file, kept):
            cleanup.pop_all()
            return index, PacketReader(blob, index, file, kept)
    index = index_by_decoding(blob)
    return index, PacketReader(blob, index)
