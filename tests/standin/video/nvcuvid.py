"""The calls of the stand-in's libnvcuvid, and its decoders. entry.c imports this."""

import ctypes as c
import itertools
import os
import signal
import sys
import threading
import traceback

import numpy as np

from standin.video import parser, records
from standin.video.records import Refused, log, require

_cuda = c.CDLL("libcuda.so.1")
_LARGEST = 4096
_POISON = 0xFF
_handles, _numbers, _pictures = {}, itertools.count(1), itertools.count(1)


def cuda(name, *arguments):
    result = getattr(_cuda, name)(*map(c.c_void_p, arguments))
    require(not result, None, result)


def require_context():
    context = c.c_void_p()
    cuda("cuCtxGetCurrent", c.addressof(context))
    require(context.value, "no context is current", records.NO_CONTEXT)


class Decoder:
    def __init__(self, info):
        self.codec, self.largest = records.CODECS[info.codec], (info.max_width, info.max_height)
        self.surfaces = [None] * info.surfaces
        self.resize(info)
        self.pitch = info.max_width + 64 + -info.max_width % 64
        self.outputs, self.mapped = [], {}
        for _ in range(info.outputs):
            address = c.c_uint64()
            cuda("cuMemAlloc_v2", c.addressof(address), self.pitch * info.max_height * 3 // 2)
            self.outputs.append(address.value)

    def resize(self, info):
        self.size = width, height = info.width, info.height
        require(width <= self.largest[0] and height <= self.largest[1], "it is past the maximum")
        require(info.surfaces <= len(self.surfaces), "the surfaces cannot grow")
        whole = (*info.target, *info.area) == (width, height, 0, 0, width, height)
        require(whole, "scaling and cropping are left out", records.NOT_SUPPORTED)
        self.surfaces = [None] * len(self.surfaces)

    def picture(self, surface):
        picture = self.surfaces[c.c_int(surface).value]
        require(picture, "the surface is empty")
        return picture

    def nv12(self, picture):
        """Poison, but for the display area of a picture that suits the decoder."""
        width, height = self.size
        pixels = np.full((height * 3 // 2, self.pitch), _POISON, np.uint8)
        if (frame := picture.frame) and picture.coded_size == self.size:
            y, u, v = (
                np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
                for plane in frame.planes
            )
            pixels[height - frame.height : height, width - frame.width : width] = y
            chroma = pixels[-len(u) :, width - frame.width : width]
            chroma[:, ::2], chroma[:, 1::2] = u, v ^ (picture.fault == "wrong")
        return pixels


def _keep(place, thing):
    number = c.c_uint64.from_address(place).value = next(_numbers)
    _handles[number] = thing


def cuvidGetDecoderCaps(address):
    require_context()
    caps = records.Caps.at(address)
    caps.supported = caps.codec in records.CODECS and caps.chroma == 1 and not caps.extra_bits
    caps.engines = int(os.environ.get("STANDIN_VIDEO_ENGINES", 2))
    caps.min_width, caps.min_height, caps.max_width, caps.max_height = 48, 16, _LARGEST, _LARGEST
    caps.max_macroblocks = (_LARGEST // 16) ** 2


def cuvidCreateDecoder(place, address):
    require_context()
    info = records.CreateInfo.at(address)
    require(records.FAULT != "full", None, records.OUT_OF_MEMORY)
    require(info.chroma == 1 and 0 < info.surfaces <= 32 and info.outputs, "it cannot be made")
    require(info.width >= 48 and max(info.max_width, info.max_height) <= _LARGEST, "a bad size")
    _keep(place, Decoder(info))
    log(f"create {records.CODECS[info.codec]} {info.max_width}x{info.max_height}")


def cuvidReconfigureDecoder(handle, address):
    require(not _handles[handle].mapped, "a frame is still mapped")
    _handles[handle].resize(records.ReconfigureInfo.at(address))
    log("reconfigure")


def cuvidDestroyDecoder(handle):
    decoder = _handles.pop(handle)
    require(not decoder.mapped, "a frame is still mapped")
    for address in decoder.outputs:
        cuda("cuMemFree_v2", address)
    log("destroy")


def cuvidDecodePicture(handle, address):
    params = records.PictureParams.at(address)
    picture = _handles[handle].surfaces[params.surface] = parser.offered[params.token]
    picture.fault = records.FAULT if next(_pictures) >= records.FAULT_FROM else ""
    require(picture.fault != "refuse", None, records.UNKNOWN)
    if picture.fault == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if picture.fault == "hang":
        threading.Event().wait()


def cuvidGetDecodeStatus(handle, surface, place):
    """The first answer is always that it is in progress."""
    require(_handles[handle].codec != "vp9", None, records.NOT_SUPPORTED)
    picture = _handles[handle].picture(surface)
    spoilt = picture.damaged or picture.fault == "conceal"
    c.c_int.from_address(place).value = 1 if not picture.is_asked else 9 if spoilt else 2
    picture.is_asked = True


def cuvidMapVideoFrame64(handle, surface, place, pitch_place, address):
    require_context()
    decoder, params = _handles[handle], records.ProcParams.at(address)
    free = [output for output in decoder.outputs if output not in decoder.mapped]
    require(free and params.progressive, "no output surface is free", records.MAP_FAILED)
    pixels = decoder.nv12(decoder.picture(surface))
    cuda("cuMemcpyHtoDAsync_v2", free[0], pixels.ctypes.data, pixels.nbytes, params.stream)
    decoder.mapped[free[0]] = pixels.nbytes, params.stream
    c.c_uint64.from_address(place).value = free[0]
    c.c_uint.from_address(pitch_place).value = decoder.pitch
    log("map")


def cuvidUnmapVideoFrame64(handle, address):
    cuda("cuMemsetD8Async", address, _POISON, *_handles[handle].mapped.pop(address))


def cuvidCreateVideoParser(place, address):
    _keep(place, parser.Parser(records.ParserParams.at(address)))


def cuvidParseVideoData(handle, address):
    _handles[handle].parse(records.Packet.at(address))


def cuvidDestroyVideoParser(handle):
    del _handles[handle]


@c.CFUNCTYPE(c.c_int, c.c_char_p, *[c.c_uint64] * 5)
def _call(name, *words):
    """A misuse ends the process, since the product would hide it by turning to software."""
    function = globals()[name.decode()]
    try:
        function(*words[: function.__code__.co_argcount])
    except Exception as error:
        if isinstance(error, Refused) and error.reason is None:
            return error.code
        traceback.print_exc()
        sys.stderr.flush()
        os.abort()
    return 0


_entry = c.c_void_p.in_dll(c.CDLL("libnvcuvid.so.1"), "standin_video_call")
_entry.value = c.cast(_call, c.c_void_p).value
