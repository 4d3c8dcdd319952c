"""The stand-in's parser. FFmpeg decodes here; a decoder only keeps the pictures in its surfaces."""

import ctypes as c
import itertools
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

import av

from standin.video import records
from standin.video.records import UNKNOWN, Refused, require

_END_OF_STREAM, _END_OF_PICTURE = 1, 8
_Callback = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p)

# By token, while their decode callback runs.
offered = {}
_pictures = itertools.count(1)


@dataclass(eq=False)
class Picture:
    coded_size: tuple
    surface: int
    frame: object = None
    damaged: bool = False
    is_asked: bool = False


def coded_size(width, height):
    return -(-width // 16) * 16, -(-height // 16) * 16


class Parser:
    def __init__(self, params):
        self._params = type(params).from_buffer_copy(params)
        self._codec = records.CODECS[params.codec]
        self._context = av.CodecContext.create(self._codec, "r")
        self._context.thread_count = 1
        if self._codec == "hevc":
            self._context.options = {"err_detect": "explode"}
        self._format = None
        self._free = deque()
        self._pictures = []
        self._ready = deque()  # to be displayed

    def _call(self, name, record):
        answer = _Callback(getattr(self._params, name))(self._params.user, c.addressof(record))
        if not answer:
            raise Refused(UNKNOWN)
        return answer

    def parse(self, packet):
        if packet.flags == _END_OF_STREAM:
            self._take(self._context.decode(None))
            self._display(0)
            return
        data = c.string_at(packet.data, packet.size)
        is_superframe = self._codec == "vp9" and data and data[-1] & 0xE0 == 0xC0
        require(data and (self._codec == "vp9" or packet.flags), "a packet must be one picture")
        require(not (is_superframe and packet.flags == _END_OF_PICTURE), "pictures would be lost")
        require(self._codec == "vp9" or data[:4] == b"\0\0\0\1", "a packet must be Annex B")
        coded = av.Packet(len(data))
        coded.update(data)
        coded.pts = len(self._pictures)
        try:
            frames, damaged = self._context.decode(coded), False
        except av.FFmpegError:
            frames, damaged = [], True
        if not self._context.width:
            return  # no headers yet, so the real one would pass over it too
        self._announce(coded)
        if is_superframe:
            self._free.appendleft(self._decode().surface)  # its hidden picture
            records.log("superframe")
        self._pictures.append(picture := self._decode())
        if damaged:
            picture.damaged = True
            self._ready.append(picture)
        self._take(frames)
        self._display(self._params.delay)

    def _announce(self, packet):
        """The display area lies in the far corner, where a real stream seldom puts it."""
        context = self._context
        found = context.width, context.height, context.profile
        if found == self._format:
            return
        self._display(0)
        self._format, (width, height) = found, coded_size(*found[:2])
        frame = self._alone(packet) or av.VideoFrame(context.width, context.height)
        info = records.Format(codec=self._params.codec, width=width, height=height)
        info.area[:] = width - context.width, height - context.height, width, height
        info.progressive = not frame.interlaced_frame
        info.extra_luma = info.extra_chroma = frame.format.components[0].bits - 8
        info.chroma = 1 if "420" in frame.format.name else 3
        info.surfaces = 4 + 2 * context.has_b_frames
        answer = self._call("sequence", info)
        surfaces = answer if answer > 1 else self._params.surfaces
        require(surfaces >= info.surfaces, "there are too few surfaces")
        self._free = deque(range(surfaces))

    def _alone(self, packet):
        """The parser's own decoder may hold this picture back, so another one is asked."""
        other = av.CodecContext.create(self._codec, "r")
        other.thread_count = 1
        with suppress(av.FFmpegError):
            return next(iter(other.decode(packet) + other.decode()), None)
        return None

    def _decode(self):
        if not self._free:
            self._display(len(self._ready) - 1)
        picture = Picture(coded_size(*self._format[:2]), self._free.popleft())
        if records.FAULT == "stale" and next(_pictures) >= records.FAULT_FROM:
            return picture  # It is shown with whatever its surface held.
        offered[id(picture)] = picture
        try:
            self._call("decode", records.PictureParams(surface=picture.surface, token=id(picture)))
        finally:
            del offered[id(picture)]
        return picture

    def _take(self, frames):
        for frame in frames:
            picture = self._pictures[frame.pts]
            picture.frame, picture.damaged = frame, picture.damaged or frame.is_corrupt
            self._ready.append(picture)

    def _display(self, delay):
        """A surface is the next to be reused once it has been displayed."""
        while len(self._ready) > delay:
            surface = self._ready.popleft().surface
            self._call("display", records.DisplayInfo(surface=surface, progressive=1))
            self._free.appendleft(surface)
