"""Finding a video's index: in memory, in the cache folder, or by making it."""

from contextlib import ExitStack
from typing import Any

import av

from gpuload._base import files, reporting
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
_UNSTORED_PACKETS = 2_000_000
_CHOICE_OF_TRACK = 2  # goes up when another track of some file would be chosen
_PACKETS_AN_ENTRY = 32  # what an index costs beside its tables


_recent: Recent[VideoIndex] = Recent(_REMEMBERED_PACKETS)
_unstored: Recent[VideoIndex] = Recent(_UNSTORED_PACKETS)  # costly, and refused by the cache folder


def find_index(blob: Blob) -> tuple[VideoIndex, PacketReader]:
    """The index, and a reader that keeps whatever was opened and read to make it."""
    key = f"{blob.identity()}:{INDEX_VERSION}.{_CHOICE_OF_TRACK}:{av.__version__}"
    if index := _recent.get(key) or _unstored.get(key):
        return index, PacketReader(blob, index)
    memory = _recent
    if stored := files.recall("video-index", key):
        index = VideoIndex.frombytes(stored)
        reader = PacketReader(blob, index)
    else:
        small = blob.size <= SMALL_FILE_BYTES
        index, reader = _make_index(blob, [] if small else None)
        costly = index.checksummed or not small
        if costly and (cause := files.remember("video-index", key, index.tobytes())):
            memory = _unstored
            reporting.notice(
                f"the cache folder {files.cache_folder()} cannot be written ({cause}), so videos "
                "are indexed again and again; set GPULOAD_CACHE_DIR to a folder that can"
            )
    memory.put(key, index, len(index.packets) + _PACKETS_AN_ENTRY)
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
