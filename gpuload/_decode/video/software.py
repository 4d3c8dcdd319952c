"""Random access to a video that gives exactly the pictures of a sequential decode."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._decode.decoder import OnSize
from gpuload._decode.video.demux import Location, VideoFile
from gpuload._decode.video.index import VideoIndex
from gpuload._decode.video.index_store import find_index
from gpuload._decode.video.packets import Astray, PacketReader
from gpuload._decode.video.planes import Orientation, checksum, upright_planes
from gpuload._native import Arena

Packets = Iterator[tuple[int, Any]]

# Their first packet may hold headers that later key frames do not repeat, and their decoders can
# leave out the frames that nothing refers to.
_MPEG_CODECS = ("h264", "hevc", "mpeg4", "mpeg2video", "mpeg1video")
_LONGEST_DELAY = 16
_DRAIN = [(-1, None)]


class Video:
    """An open video. `index` spares the work of making one."""

    def __init__(self, location: Location, index: VideoIndex | None = None) -> None:
        if index is None:
            self.index, self._reader = find_index(location)
        else:
            self.index, self._reader = index, PacketReader(location, index)
        self._last_key: int | None = None  # where the decoder last started

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()
        self._last_key = None

    def __len__(self) -> int:
        return len(self.index.frames)

    @property
    def times(self) -> NDArray[np.float64]:
        return self.index.frames["seconds"]

    def decode(self, arena: Arena, numbers: Sequence[int], on_size: OnSize) -> list[int]:
        pictures: list[int] = []
        for frame in self.frames(numbers):
            if not pictures:
                orientation = Orientation.of(frame)
            planes = upright_planes(frame, self._reader.file.codec, orientation)
            if not pictures:
                on_size(*planes.samples[0].shape[::-1])
            pictures.append(arena.add_planes(*planes))
        return pictures

    def frames(self, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        """The frames with these ascending, distinct numbers.

        Damage may show only after a frame that it spoils, but always before the last frame.
        """
        rows = self.index.frames[list(numbers)]
        if rows["damaged"].any():
            raise BadData(f"frame {numbers[int(rows['damaged'].argmax())]} is damaged")
        keys = rows["key"].tolist()
        ways = [self._by_checksum, self._with_care] if self.index.checksummed else [self._by_time]
        given = 0
        for way in ways:
            with suppress(Astray):
                for key, run in itertools.groupby(range(given, len(keys)), keys.__getitem__):
                    for frame in way(key, rows[list(run)]):
                        given += 1
                        yield frame
                return
            self.close()
        yield from self._from_start(numbers[given:])

    def _enter(self, key: int, last: int) -> tuple[VideoFile, Packets]:
        """A decoder that is ready for the packets from `key` to `last`, and those packets."""
        if self._last_key is not None and key < self._last_key:
            self.close()  # It would remember parameter sets from later in the stream.
        first = None
        if key and self.index.checksummed and self._reader.file.codec in _MPEG_CODECS:
            first = None if self._last_key else self._reader.first_packet()
        packets = self._reader.packets(key, last)
        file, self._last_key = self._reader.file, key
        if not file.decoder.is_open and file.codec == "h264":
            file.decoder.reorder_depth = self.index.reorder_depth
        if first is not None:
            file.decoder.skip_frame = "ALL"
            file.feed(first)
            file.decoder.skip_frame = "DEFAULT"
        file.decoder.flush_buffers()
        return file, packets

    def _by_time(self, key: int, rows: NDArray[Any]) -> Iterator[av.VideoFrame]:
        """Frames that share a key frame, leaving out every packet that none of them needs."""
        wanted, last = rows["packet"].tolist(), int(rows["last"].max())
        table = self.index.packets[key : last + 1]
        unneeded = table["spare"].copy()
        unneeded[rows["packet"] - key] = unneeded[0] = False
        left_out, times = unneeded.tolist(), table["time"].tolist()
        file, packets = self._enter(key, last)

        given, shown, final = 0, times[0] - 1, None
        for number, packet in itertools.chain(packets, _DRAIN):
            if packet is not None and left_out[number - key]:
                continue
            frames = file.feed(packet, number)
            # The frames that lead an open GOP lack their references, and nothing needs them.
            if frames is None and (packet is None or times[number - key] >= times[0]):
                raise self._damage_near(max(number, key))
            for frame in frames or ():
                if frame.pts is None or not key <= frame.pts <= last:
                    raise Astray
                if (time := times[frame.pts - key]) < times[0]:
                    continue
                if time <= shown or (frame.pts == key and not frame.key_frame):
                    raise Astray
                if frame.is_corrupt:
                    raise self._damage_near(frame.pts)
                shown = time
                if final is None and frame.pts == wanted[given]:
                    given += 1
                    if given < len(wanted):
                        yield frame
                    else:
                        final = frame  # It waits until all that it refers to has been seen.
        if final is None:
            raise Astray
        yield final

    def _damage_near(self, packet: int) -> BadData:
        frame = np.abs(self.index.frames["packet"] - packet).argmin()
        return BadData(f"the stream is damaged near frame {frame}")

    def _by_checksum(
        self, key: int, rows: NDArray[Any], *, skip: bool = True
    ) -> Iterator[av.VideoFrame]:
        """Frames that share a key frame. Their checksums prove any short cut right or wrong."""
        wanted, checksums = rows["packet"].tolist(), rows["checksum"].tolist()
        last = int(rows["last"].max()) + (0 if skip else _LONGEST_DELAY)
        file, packets = self._enter(key, min(last, len(self.index.packets) - 1))
        skip = skip and file.codec in _MPEG_CODECS
        if skip and file.codec == "mpeg4":
            packets = _unpacked(packets)
        needed = {key, *wanted, *rows["last"].tolist()}
        given = 0
        for number, packet in itertools.chain(packets, _DRAIN):
            if skip:
                file.decoder.skip_frame = "DEFAULT" if number in needed else "NONREF"
            for frame in file.feed(packet, number) or ():
                if (frame.pts == wanted[given] or not skip) and checksum(frame) == checksums[given]:
                    yield frame
                    given += 1
                    if given == len(wanted):
                        return
        raise Astray

    def _with_care(self, key: int, rows: NDArray[Any]) -> Iterator[av.VideoFrame]:
        """From one key frame earlier, and with nothing left out."""
        keys = self.index.frames["key"]
        return self._by_checksum(int(keys[keys < key].max(initial=0)), rows, skip=False)

    def _from_start(self, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        """The definition of a frame number, for when the short cuts fail."""
        file = self._reader.reopen(probe=True)
        packets = itertools.islice(file.packets(), len(self.index.packets))
        count = given = 0
        try:
            for number, packet in itertools.chain(enumerate(packets), _DRAIN):
                frames = file.feed(packet, number)
                spoilt = frames is None or any(frame.is_corrupt for frame in frames)
                if spoilt and not self.index.checksummed:
                    raise BadData(f"the stream is damaged near frame {count}")
                for frame in frames or ():
                    if given < len(numbers) and count == numbers[given]:
                        given += 1
                        if given < len(numbers):
                            yield frame
                        final = frame
                    count += 1
                if given == len(numbers) and count > numbers[-1] + _LONGEST_DELAY:
                    break
            if given < len(numbers):
                raise BadData(f"it decodes to {count} frames, but its index lists {len(self)}")
            yield final
        finally:
            self.close()


def _unpacked(packets: Packets) -> Packets:
    """DivX packs a B-frame into the packet before its own; this puts it back."""
    unpacker = BitStreamFilterContext("mpeg4_unpack_bframes", "mpeg4")
    for number, packet in packets:
        for single in unpacker.filter(packet):
            yield number, single
