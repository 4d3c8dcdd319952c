"""Videos of each awkward kind, and what a plain sequential decode makes of them."""

import struct
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np

from gpuload._decode.video.pyav import ANY_TAGS, ONE_THREAD
from gpuload._decode.video.software import Video
from gpuload._io.blob import FileBlob
from support.media import panning

GOP = 12
COUNT = 40
_X265 = f"keyint={GOP}:min-keyint={GOP}:scenecut=0:bframes=3:b-adapt=0:log-level=none:pools=none"
_X264 = f"keyint={GOP}:scenecut=0:bframes=3:b-adapt=0"
_MPEG = {"g": GOP, "bf": 2, "sc_threshold": 10**9}
_VPX = {"g": GOP, "cpu-used": 5}


def x264(more=""):
    return "libx264", {"x264-params": f"{_X264}:{more}"}


def x265(more=""):
    return "libx265", {"preset": "ultrafast", "x265-params": f"{_X265}:{more}"}


CODECS = {
    "h264": x264(),
    "h264_open_gop": x264("open-gop=1"),
    "h264_no_b": x264("bframes=0"),
    "h264_deep": x264("bframes=8:ref=8:keyint=30"),
    "h264_slices": x264("slices=3:aud=1:repeat-headers=1"),
    "h264_interlaced": x264("interlaced=1"),
    "h264_intra_refresh": x264("intra-refresh=1:bframes=0"),
    "hevc": x265("open-gop=0"),
    "hevc_open_gop": x265("open-gop=1"),
    "hevc_no_b": x265("bframes=0"),
    "hevc_layers": x265("temporal-layers=3"),
    "hevc_radl": x265("open-gop=0:radl=2"),
    "mpeg4": ("mpeg4", _MPEG),
    "mpeg2": ("mpeg2video", _MPEG),
    "mpeg2_interlaced": ("mpeg2video", {**_MPEG, "flags": "+ildct+ilme"}),
    "mpeg1": ("mpeg1video", _MPEG),
    "vp8": ("libvpx", _VPX),
    "vp9": ("libvpx-vp9", _VPX),
    "av1": ("libsvtav1", {"g": GOP, "preset": 11, "svtav1-params": "lp=1"}),
    "mjpeg": ("mjpeg", {"pix_fmt": "yuvj420p"}),
    "prores": ("prores", {"pix_fmt": "yuv422p10le"}),
    "ffv1": ("ffv1", {"g": GOP}),
    "raw": ("rawvideo", {}),
    "flv": ("flv", {"g": GOP}),
    "wmv": ("wmv2", {"g": GOP}),
    "msmpeg4": ("msmpeg4", {"g": GOP}),
    "gif": ("gif", {"pix_fmt": "rgb8"}),
}


def encode(path, codec, frames=None, *, times=None, prepare=None, edit=None, muxer=None):
    """`times` are in 25ths of a second. `prepare(container, stream)` runs before the first frame,
    and `edit(packets)` gives the packets to store."""
    name, options = CODECS[codec] if isinstance(codec, str) else codec
    options = {key: str(value) for key, value in options.items()}
    frames = panning(COUNT, 96, 64) if frames is None else frames
    frames = [av.VideoFrame.from_ndarray(f) if isinstance(f, np.ndarray) else f for f in frames]
    with av.open(str(path), "w", options=muxer or {}) as container:
        pix_fmt = options.pop("pix_fmt", "yuv420p")
        stream = container.add_stream(name, 25, options)
        stream.width, stream.height, stream.pix_fmt = frames[0].width, frames[0].height, pix_fmt
        stream.codec_context.thread_count = 1
        if prepare:
            prepare(container, stream)
        packets = []
        for frame, time in zip(frames, times or range(len(frames)), strict=True):
            frame.pts, frame.time_base = time, Fraction(1, 25)
            packets += stream.encode(frame)
        packets += stream.encode()
        container.mux(edit(packets) if edit else packets)
    return path


def remuxed(path, suffix):
    """FFmpeg carries a crop or a turn over, in the new container's own terms."""
    with av.open(str(path)) as source, av.open(str(path.with_suffix(suffix)), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0], opaque=True)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    return path.with_suffix(suffix)


def turned(path, degrees, mirrored=False):
    """Tag an MP4 as turned anticlockwise and then mirrored, which an older PyAV cannot write."""
    if not degrees and not mirrored:
        return path
    cos, sin = (round(f(np.radians(degrees))) << 16 for f in (np.cos, np.sin))
    side = -1 if mirrored else 1
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, cos * side, -sin, 0, sin * side, cos)
    path.write_bytes(data)
    return path


def packet_like(model, data):
    packet = av.Packet(data)
    packet.stream, packet.time_base = model.stream, model.time_base
    packet.pts, packet.dts, packet.is_keyframe = model.pts, model.dts, model.is_keyframe
    return packet


def stamped_as_decoded(packets, part=slice(None)):
    """Give a part of the packets their timestamps in the order of decoding, as some muxers do."""
    for packet, time in zip(packets[part], sorted(p.pts for p in packets[part]), strict=True):
        packet.pts = time
    return packets


def packet_places(path):
    """(position, size) of each packet."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def samples(frame):
    return frame.to_ndarray(format="yuv444p", **ONE_THREAD).tobytes()


def sequential(path):
    """The samples of each picture that FFmpeg gives from start to end, whatever the damage."""
    pictures = []
    with av.open(str(path), **ANY_TAGS) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for packet in container.demux(video=0):
            with suppress(av.FFmpegError):
                pictures += map(samples, packet.decode())
    return pictures


def read(path, numbers):
    with Video(FileBlob(str(path))) as video:
        return [samples(frame) for frame in video.frames(numbers)]


def assert_random_access(path, expected=None):
    """Every frame alone, some strides, and one open video read backwards."""
    expected = sequential(path) if expected is None else expected
    count = len(expected)
    for numbers in [
        range(1, count, 4),
        range(count),
        range(2, count, 7),
        *([number] for number in range(count)),
    ]:
        given = read(path, numbers)
        assert [n for n, got in zip(numbers, given, strict=True) if got != expected[n]] == []
    with Video(FileBlob(str(path))) as video:
        assert video.info.length == len(video.info.times) == count
        assert (np.diff(video.info.times) > 0).all()
        for number in range(count - 1, -1, -9):
            assert [samples(frame) == expected[number] for frame in video.frames([number])] == [1]
        return video.index
