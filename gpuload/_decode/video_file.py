"""Opening a video, and reading its packets."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import av

from gpuload import _native
from gpuload._base.errors import BadData
from gpuload._decode.images import check_size

# Containers that hold their own media. Playlists and the like would open other files.
_DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,apng,mxf,nut,dv,rm,ivf,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,obu"
)
# These decoders can be told to report damage, which they would otherwise paint over.
STRICT_CODECS = ("h264", "hevc", "mpeg2video")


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


def open_container(location: Location, *, probe: bool = True) -> Any:
    """Without `probe`, FFmpeg does not decode a frame just to describe the streams."""
    status = os.stat(location.path)
    if not stat.S_ISREG(status.st_mode):
        raise BadData("it is not a regular file")
    if status.st_size == 0:
        raise BadData("the file is empty")
    try:
        return av.open(
            location.url,
            container_options={"format_whitelist": _DEMUXERS, "protocol_whitelist": "file,subfile"},
            options={"max_pixels": str(_native.MAX_SIDE**2)}
            if probe
            else {"codec_whitelist": "none"},
            metadata_errors="ignore",
        )
    except av.FFmpegError as error:
        raise BadData(f"it cannot be opened as a video ({error.strerror})") from None


class VideoFile:
    """The first video stream of a file, with a single-threaded decoder."""

    def __init__(self, location: Location, *, probe: bool) -> None:
        self.location = location
        self.container = open_container(location, probe=probe)
        try:
            self.stream = self._first_stream()
        except BaseException:
            self.close()
            raise
        self.decoder = self.stream.codec_context
        self.codec: str = self.decoder.codec.canonical_name
        self.decoder.thread_count = 1
        self.decoder.options = {"max_pixels": str(_native.MAX_SIDE**2)}
        if self.codec in STRICT_CODECS:
            self.decoder.options["err_detect"] = "explode"
        if self.codec == "av1":
            self.decoder.options["max_frame_delay"] = "1"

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
        with suppress(av.InvalidDataError, av.EOFError):
            for packet in self.container.demux(self.stream):
                if packet.size:
                    yield packet

    def can_skip_unreferenced(self) -> bool:
        """Whether frames that the stream marks as unreferenced are truly needed by no other."""
        if self.codec != "hevc":
            return self.codec in ("h264", "mpeg4", "mpeg2video", "mpeg1video")
        # In HEVC a higher temporal layer may still use them. The hvcC record counts the layers.
        record = self.decoder.extradata or b""
        return len(record) > 21 and record[0] == 1 and record[21] >> 3 & 7 == 1
