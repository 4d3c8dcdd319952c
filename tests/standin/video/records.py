"""libnvcuvid's records, written apart from the product's. A field named "_..." must be zero."""

import ctypes as c
import os

INVALID, NO_CONTEXT, OUT_OF_MEMORY, MAP_FAILED, NOT_SUPPORTED, UNKNOWN = 1, 201, 2, 205, 801, 999
CODECS = {4: "h264", 8: "hevc", 10: "vp9"}
FAULT, _, _FROM = os.environ.get("STANDIN_VIDEO_FAULT", "").partition("@")
FAULT_FROM = int(_FROM or 1)
_TYPES = {"B": c.c_uint8, "H": c.c_uint16, "i": c.c_int, "L": c.c_ulong}


class Refused(Exception):
    def __init__(self, code, reason=None):
        super().__init__(reason)
        self.code, self.reason = code, reason


def require(condition, reason, code=INVALID):
    if not condition:
        raise Refused(code, reason)


def log(line):
    if path := os.environ.get("STANDIN_VIDEO_LOG"):
        with open(path, "a") as file:
            file.write(line + "\n")


def record(size, text):
    """`text` has name:type or name:type*count for each field."""
    fields = []
    for field in text.split():
        name, _, kind = field.partition(":")
        fields.append((name, _TYPES[kind[0]] * int(kind[2:]) if kind[1:] else _TYPES[kind]))

    class Record(c.Structure):
        _fields_ = fields

        @classmethod
        def at(cls, address):
            self = cls.from_address(address)
            for name, _ in fields:
                require(name[0] != "_" or not any(getattr(self, name)), f"{name} is not zero")
            return self

    assert c.sizeof(Record) == size
    return Record


Caps = record(
    88,
    "codec:i chroma:i extra_bits:i _a:i*3 supported:B engines:B formats:H max_width:i max_height:i "
    "max_macroblocks:i min_width:H min_height:H _b:i*11",
)
CreateInfo = record(
    176,
    "width:L height:L surfaces:L codec:i chroma:i flags:L _depth_and_intra:L*2 max_width:L "
    "max_height:L _a:L*1 area:H*4 _nv12_and_weave:i*2 target:L*2 outputs:L _b:L*7",
)
ReconfigureInfo = record(128, "width:i height:i target:i*2 surfaces:i _a:i*12 area:H*4 _b:i*13")
ProcParams = record(264, "progressive:i _second:i*1 top_first:i unpaired:i _a:L*5 stream:L _b:L*25")
ParserParams = record(
    136,
    "codec:i surfaces:i clock:i threshold:i delay:i _a:i*5 user:L sequence:L decode:L display:L "
    "_b:L*8",
)
Packet = record(32, "flags:L size:L data:L time:L")
Format = record(
    64,
    "codec:i rate:i*2 progressive:B extra_luma:B extra_chroma:B surfaces:B width:i height:i "
    "area:i*4 chroma:i rest:i*5",
)
PictureParams = record(32, "columns:i rows:i surface:i is_field:i rest:i*2 token:L")
DisplayInfo = record(24, "surface:i progressive:i top_first:i repeat:i time:L")
