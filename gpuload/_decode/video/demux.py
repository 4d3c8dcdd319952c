"""Opening a video, reading its packets and feeding its decoder."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import av

from gpuload._base.errors import BadData
from gpuload._decode.limits import MAX_PIXELS, check_size, open_regular

# Containers that hold their own media. Playlists and the like would open other files.
_DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,apng,mxf,nut,dv,rm,ivf,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,obu"
)
# These decoders pass over damage in silence unless they are told to stop at it. The others
# refuse the packet or flag the frame, and would stop at harmless flaws too.
SILENT_CODECS = ("hevc", "mjpeg", "mpeg2video", "mpeg1video")
# Before 19, PyAV must be told to open a file whose tags are not UTF-8. 19 has no such option.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


class Location(NamedTuple):
    """A whole file, or the bytes [start, stop) of one."""

    path: str
    start: int = 0
    stop: int | None = None

    @property
    def url(self) -> str:
        file = f"file:{self.path}"
        return (
            file if self.stop is None else f"subfile,,start,{self.start},end,{self.stop},,:{file}"
        )

    @property
    def size(self) -> int:
        return (os.path.getsize(self.path) if self.stop is None else self.stop) - self.start


def _evident_format(location: Location) -> str | None:
    """Knowing the container spares FFmpeg from trying all of them."""
    with open_regular(location.path, "it") as file:
        head = os.pread(file.fileno(), 12, location.start)
    if not head:
        raise BadData("the file is empty")
    if head[4:8] == b"ftyp":
        return "mov"
    if head[:4] == b"RIFF" and head[8:] == b"AVI ":
        return "avi"
    return "matroska" if head[:4] == b"\x1a\x45\xdf\xa3" else None


def open_container(location: Location, *, probe: bool = True) -> Any:
    """Without `probe`, FFmpeg does not decode a frame just to describe the streams.

    That is granted only for containers whose header describes them.
    """
    container = _evident_format(location)
    options = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "file,subfile"}
    if container and not probe:
        options |= {"codec_whitelist": "none", "probesize": "32"}
    try:
        return av.open(
            location.url,
            format=container,
            container_options=options,
            options={"max_pixels": str(MAX_PIXELS)},
            **ANY_TAGS,
        )
    except av.FFmpegError as error:
        hint = "; an MP4 cut before its index cannot be read" if container == "mov" else ""
        raise BadData(f"it cannot be opened as a video ({error.strerror}){hint}") from None


class VideoFile:
    """The first video stream of a file, with a single-threaded decoder.

    A `strict` decoder reports all the damage that it can see.
    """

    def __init__(self, location: Location, *, probe: bool, strict: bool = True) -> None:
        self.location = location
        self.container = open_container(location, probe=probe)
        try:
            self.stream = self._first_stream()
        except BaseException:
            self.close()
            raise
        self.format: str = self.container.format.name.partition(",")[0]
        self.stopped_early = False
        self.decoder = self.stream.codec_context
        self.codec: str = self.decoder.codec.canonical_name
        self.decoder.thread_count = 1
        self.decoder.options = {"max_pixels": str(MAX_PIXELS)}
        if strict and self.codec in SILENT_CODECS:
            self.decoder.options["err_detect"] = "explode"
        if self.codec == "av1":
            self.decoder.options["max_frame_delay"] = "1"
        for stream in self.container.streams:
            if stream is not self.stream:
                stream.discard = av.stream.Discard.all

    def _first_stream(self) -> Any:
        for stream in self.container.streams.video:
            if stream.disposition & av.stream.Disposition.attached_pic:
                continue
            if stream.codec_context is None:
                raise BadData("there is no decoder for its video codec")
            check_size(stream.codec_context.width, stream.codec_context.height)
            return stream
        raise BadData("it has no video stream")

    def close(self) -> None:
        self.container.close()

    def packets(self) -> Iterator[Any]:
        """The packets with data from here on. They end where the container stops making sense."""
        try:
            for packet in self.container.demux(self.stream):
                if packet.size:
                    yield packet
                elif not packet.buffer_ptr:
                    return
        except av.InvalidDataError:
            self.stopped_early = True
        except av.FFmpegError as error:
            raise BadData(f"it cannot be read ({error.strerror})") from None

    def feed(self, packet: Any, number: int = 0) -> list[Any] | None:
        """Decode one packet, or drain with None. Each frame's `pts` is the number of its packet.

        None if the decoder refuses the packet.
        """
        if packet is not None:
            packet.pts, packet.dts = number, None
        try:
            return self.decoder.decode(packet)
        except av.error.MemoryError:
            raise BadData("there is not enough memory to decode it") from None
        except av.FFmpegError as error:
            if not self.decoder.is_open:
                raise BadData(f"its {self.codec} decoder cannot start ({error.strerror})") from None
            check_size(self.decoder.coded_width, self.decoder.coded_height)
            return None
