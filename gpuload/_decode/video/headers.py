"""What the first bytes of a packet tell about its picture, without decoding it."""

from collections.abc import Callable
from functools import partial

PICTURE = 1  # The packet shows one. Without this flag the others mean nothing.
INTRA = 2  # It may be a key frame.
BIDIRECTIONAL = 4
SPARE = 8  # No other picture of its temporal layer refers to it.
PARAMETERS = 16  # It carries parameter sets,
NEW_PARAMETERS = 32  # and the container's header lacks one of them.
LAYER = 64  # The temporal layer is counted in multiples of this.
# Two reasons for not showing a picture.
ONLY_HEADERS = 2
BLANKED = 4

Describe = Callable[[memoryview], int]

# One picture a packet, and the container says which are key frames.
_PLAIN_CODECS = ("ffv1", "mjpeg", "prores", "png", "dnxhd", "utvideo", "huffyuv", "rawvideo")
_ZEROS = bytes(16)
_H264_SLICES, _H264_PARAMETERS = (1, 5), (7, 8)
_HEVC_RASL, _HEVC_BLA, _HEVC_CRA, _HEVC_PARAMETERS = 9, 16, 21, (32, 33, 34)


def _h264_slice(byte: int) -> int:
    """A first slice starts with the bit 1, then its type as an Exp-Golomb code."""
    code = byte & 0x7F
    zeros = 7 - code.bit_length()
    if byte < 0x80 or zeros > 3:
        return 0
    slice_type = (code >> (6 - 2 * zeros)) - 1
    return PICTURE | (0, BIDIRECTIONAL, INTRA, 0, INTRA)[slice_type % 5]


_H264_SLICE = [_h264_slice(byte) for byte in range(256)]


def _h264(header: bytes, prefix: int, data: memoryview) -> int:
    at = flags = 0
    while (unit := at + prefix) + 1 < len(data):
        kind = data[unit] & 0x1F
        if kind in _H264_SLICES:
            spare = SPARE if data[unit] < 0x20 and not flags else 0
            return flags | spare | _H264_SLICE[data[unit + 1]]
        at = unit + int.from_bytes(data[at:unit])
        if kind in _H264_PARAMETERS:
            flags |= PARAMETERS if bytes(data[unit:at]) in header else PARAMETERS | NEW_PARAMETERS
        elif not kind:
            return 0
    return ONLY_HEADERS if len(data) - prefix - 1 <= at <= len(data) else 0


def _hevc(header: bytes, prefix: int, data: memoryview) -> int:
    # The format forbids three zeros in a row, yet the decoder makes a picture of them.
    if _ZEROS in bytes(data):
        return BLANKED
    at = flags = 0
    while (unit := at + prefix) + 2 < len(data):
        kind = data[unit] >> 1
        if kind <= _HEVC_CRA:
            layer = (data[unit + 1] & 7) - 1
            # A broken link leaves the pictures that lead it undecodable.
            if data[unit + 2] < 0x80 or layer < 0 or _HEVC_RASL < kind <= _HEVC_BLA:
                return 0
            flags |= INTRA if kind > _HEVC_BLA else 0 if kind % 2 or flags else SPARE
            return flags | PICTURE | layer * LAYER
        at = unit + int.from_bytes(data[at:unit])
        if kind in _HEVC_PARAMETERS:
            flags |= PARAMETERS if bytes(data[unit:at]) in header else PARAMETERS | NEW_PARAMETERS
    return 0


def _vp8(data: memoryview) -> int:
    shown, inter = data[0] & 0x10, data[0] & 1
    return PICTURE | (0 if inter else INTRA) if shown else 0


def _vp9(data: memoryview) -> int:
    # After the marker and the profile come show_existing_frame, frame_type and show_frame.
    bits = data[0] << 1 if data[0] & 0x30 == 0x30 else data[0]
    if data[0] >> 6 != 2:
        return 0
    if bits & 8:
        return PICTURE
    superframe = data[-1] & 0xE0 == 0xC0
    return PICTURE | (0 if bits & 4 else INTRA) if bits & 2 or superframe else 0


def _av1(data: memoryview) -> int:
    """Each packet shows one picture by definition, and starts with a unit of a type above 0."""
    return PICTURE | INTRA if data[0] >> 3 else BLANKED


def describer(codec: str, header: bytes) -> Describe | None:
    """None if only decoding can tell. `header` is the container's record for the codec."""
    if codec == "h264" and len(header) > 4 and header[0] == 1:
        return partial(_h264, header, (header[4] & 3) + 1)
    if codec == "hevc" and len(header) > 21 and header[0] == 1:
        return partial(_hevc, header, (header[21] & 3) + 1)
    if codec in _PLAIN_CODECS:
        return lambda data: PICTURE | INTRA
    return {"vp8": _vp8, "vp9": _vp9, "av1": _av1}.get(codec)
