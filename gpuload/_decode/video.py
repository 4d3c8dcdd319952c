"""Random access to a video that gives exactly the pictures of a sequential decode."""

import itertools
import os
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

import av
import numpy as np
from numpy.typing import NDArray

from gpuload._base import files
from gpuload._base.errors import BadData
from gpuload._decode import video_index
from gpuload._decode.frames import OnSize
from gpuload._decode.video_file import Location, VideoFile
from gpuload._decode.video_index import NO_TIME, VideoIndex, feed
from gpuload._decode.video_planes import Orientation, checksum, upright_planes
from gpuload._native import Arena

_KEEP_PACKETS_BYTES = 32 << 20  # a smaller file is read once, for the index and the decoder
_SEEK_PAST_PACKETS = 24
_REMEMBERED_PACKETS = 100_000


class _Astray(Exception):
    """The decoder did not do what the index says."""


class _RecentIndexes:
    def __init__(self) -> None:
        self._indexes: OrderedDict[str, VideoIndex] = OrderedDict()
        self._packets = 0

    def get(self, key: str) -> VideoIndex | None:
        return self._indexes.get(key)

    def put(self, key: str, index: VideoIndex) -> None:
        self._indexes[key] = index
        self._packets += len(index.packets) + 32
        while self._packets > _REMEMBERED_PACKETS and len(self._indexes) > 1:
            self._packets -= len(self._indexes.popitem(last=False)[1].packets) + 32


_recent = _RecentIndexes()


class Video:
    """An open video. `index` spares the work of making one."""

    def __init__(self, location: Location, index: VideoIndex | None = None) -> None:
        self._location = location
        self._file: VideoFile | None = None
        self._kept: list[Any] | None = None
        self._unread: Iterator[Any] = iter(())
        self._next: int | None = None  # the packet that `_unread` gives next, where known
        try:
            self.index = index or self._find_index()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = self._kept = self._next = None

    def __len__(self) -> int:
        return len(self.index.frames)

    @property
    def times(self) -> NDArray[np.float64]:
        return self.index.frames["seconds"]

    def _reopen(self, probe: bool) -> VideoFile:
        self.close()
        self._file = VideoFile(self._location, probe=probe)
        self._unread, self._next = self._file.packets(), 0
        return self._file

    def _find_index(self) -> VideoIndex:
        path, start, stop = self._location
        key = f"{files.file_identity(path)}:{start}:{video_index.INDEX_VERSION}:{av.__version__}"
        if index := _recent.get(key):
            return index
        if stored := files.recall("video-index", key):
            index = VideoIndex.frombytes(stored)
        else:
            small = (stop or os.path.getsize(path)) - start <= _KEEP_PACKETS_BYTES
            index = self._build_index([] if small else None)
            if index.checksummed or not small:
                files.remember("video-index", key, index.tobytes())
        _recent.put(key, index)
        return index

    def _build_index(self, kept: list[Any] | None) -> VideoIndex:
        file = self._reopen(probe=False)
        if video_index.has_sound_timestamps(file) and (
            index := video_index.index_by_timestamps(file, kept)
        ):
            self._kept, self._next = kept, None
            return index
        index = video_index.index_by_decoding(self._reopen(probe=True))
        self.close()
        return index

    def decode(self, arena: Arena, numbers: Sequence[int], on_size: OnSize) -> list[int]:
        pictures: list[int] = []
        for frame in self.frames(numbers):
            assert self._file is not None
            if not pictures:
                orientation = Orientation.of(frame)
            planes = upright_planes(frame, self._file.codec, orientation)
            if not pictures:
                on_size(*planes.samples[0].shape[::-1])
            pictures.append(arena.add_planes(*planes))
        return pictures

    def frames(self, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        """The frames with these ascending, distinct numbers."""
        if (damaged := self.index.frames["damaged"][list(numbers)]).any():
            raise BadData(f"frame {numbers[int(damaged.argmax())]} is damaged")
        given = 0
        with suppress(_Astray):
            keys = self.index.frames["key"]
            for _, run in itertools.groupby(numbers, key=lambda number: keys[number]):
                for frame in self._from_key(list(run)):
                    given += 1
                    yield frame
        if given < len(numbers):
            yield from self._from_start(numbers[given:])

    def _from_key(self, numbers: list[int]) -> Iterator[av.VideoFrame]:
        """Frames that share a key frame, leaving out every frame that none of them needs."""
        index = self.index
        rows = index.frames[numbers]
        key, wanted = int(rows["key"][0]), rows["packet"].tolist()
        # A packed B-frame waits in the decoder, and is lost if a packet just before it is skipped.
        needed = {
            packet - back for packet in wanted for back in range(4 if index.checksummed else 1)
        }
        packets = self._packets(key, int(rows["last"].max()))
        first = next(packets)
        assert self._file is not None
        decoder = self._file.decoder
        if decoder.is_open:
            decoder.flush_buffers()
        elif index.checksummed or index.has_open_gops:
            # Entering an open GOP leaves references missing, which would count as damage.
            decoder.options.pop("err_detect", None)
        # Where timestamps rise in file order, a reordering stream shows that they are false by
        # giving its frames out of turn. That is only seen if none is skipped.
        in_file_order = index.is_in_file_order and not index.checksummed
        may_skip = self._file.can_skip_unreferenced() and not in_file_order
        turn = int(np.searchsorted(index.frames["packet"], key)) if in_file_order else 0

        given = 0
        for number, packet in itertools.chain([first], packets, [(key, None)]):
            if may_skip:
                decoder.skip_frame = "DEFAULT" if number in needed or number == key else "NONREF"
            frames = feed(decoder, packet, number)
            if frames is None and not index.checksummed:
                raise _Astray
            for frame in frames or ():
                if index.checksummed:
                    match = (
                        frame.pts == wanted[given] and checksum(frame) == rows["checksum"][given]
                    )
                else:
                    out_of_turn = in_file_order and frame.pts != index.frames["packet"][turn]
                    if (
                        out_of_turn
                        or frame.is_corrupt
                        or (frame.pts == key and not frame.key_frame)
                    ):
                        raise _Astray
                    turn += 1
                    match = frame.pts == wanted[given]
                if match:
                    yield frame
                    given += 1
                    if given == len(wanted):
                        return
        raise _Astray

    def _from_start(self, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        """The definition of a frame number, for when the short cut fails."""
        file = self._reopen(probe=True)
        packets = itertools.chain(self._packets(0, len(self.index.packets) - 1), [(0, None)])
        count = given = 0
        for number, packet in packets:
            frames = feed(file.decoder, packet, number)
            if frames is None and not self.index.checksummed:
                raise BadData(f"the stream is damaged near frame {count}")
            for frame in frames or ():
                if count == numbers[given]:
                    if frame.is_corrupt:
                        raise BadData(f"frame {count} is damaged")
                    yield frame
                    given += 1
                    if given == len(numbers):
                        return
                count += 1
        raise BadData(f"it decodes to {count} frames, though its container lists {len(self)}")

    def _packets(self, first: int, last: int) -> Iterator[tuple[int, Any]]:
        if self._kept is not None:
            yield from enumerate(self._kept[first : last + 1], first)
            return
        if self._file is None:
            self._reopen(probe=self.index.checksummed)
        near = self._next is not None and 0 <= first - self._next <= _SEEK_PAST_PACKETS
        if not near and not self._seek(first):
            self._reopen(probe=self.index.checksummed)
        assert self._next is not None
        sizes = self.index.packets["size"]
        for number in range(self._next, last + 1):
            packet = next(self._unread, None)
            if packet is None or packet.size != sizes[number]:
                raise BadData("the file changed while it was being read")
            self._next = number + 1
            if number >= first:
                yield number, packet

    def _seek(self, number: int) -> bool:
        """Stand before packet `number`, known by its place in the file. False if that fails."""
        assert self._file is not None
        time, position, size = self.index.packets[number].tolist()
        if time == NO_TIME or position < 0:
            return False
        if self.index.checksummed:
            # These containers seek roughly, and may land after the packet asked for.
            time = int(self.index.packets["time"][max(number - 8, 0) : number + 1].min())
        try:
            self._file.container.seek(time, stream=self._file.stream)
        except av.FFmpegError:
            return False
        packets = self._file.packets()
        for packet in packets:
            if packet.pos == position and packet.size == size:
                self._unread, self._next = itertools.chain([packet], packets), number
                return True
            if packet.pos is None or packet.pos > position:
                break
        return False
