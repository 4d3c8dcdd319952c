"""The members of a zip, and the bytes of a deflated one."""

import stat
import struct
import zipfile
import zlib
from collections.abc import Sequence
from functools import cached_property

from gpuload._base.errors import BadData
from gpuload._formats.archives.members import DEFLATED, FOLDER, PLAIN, UNREADABLE, Member, Window
from gpuload._io.blob import Blob, BytesBlob

MAX_INFLATED_BYTES = 1 << 30

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the mark, and the lengths of the name and extra field
_KINDS = {zipfile.ZIP_STORED: PLAIN, zipfile.ZIP_DEFLATED: DEFLATED}
_ENCRYPTED = 1


def _kind(info: zipfile.ZipInfo) -> int:
    if info.filename.endswith(("/", "\\")):
        return FOLDER
    if info.flag_bits & _ENCRYPTED or stat.S_ISLNK(info.external_attr >> 16):
        return UNREADABLE
    return _KINDS.get(info.compress_type, UNREADABLE)


def read_directory(blob: Blob) -> list[Member]:
    """The directory does not say how long each member's own header is.

    Members that leave the same room for it have the same length, so one of each sort is read.
    """
    file = Window(blob)
    try:
        with zipfile.ZipFile(file) as archive:
            infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
            ends = [*(info.header_offset for info in infos[1:]), archive.start_dir]
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise BadData(f"it is no zip, or it is cut short ({error})") from None
    members, lengths = [], {}
    for info, end in zip(infos, ends, strict=False):
        room = end - info.header_offset - info.compress_size
        sort = room, len(info.orig_filename), len(info.extra), info.flag_bits
        if sort not in lengths:
            header = file.at(info.header_offset, _LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
            mark, name_length, extra_length = _LOCAL_HEADER.unpack(header)
            lengths[sort] = _LOCAL_HEADER.size + name_length + extra_length
            if mark != b"PK\3\4" or lengths[sort] > room:
                raise BadData(f"its header at byte {info.header_offset:,} is damaged")
        name, offset = info.filename.replace("\\", "/"), info.header_offset + lengths[sort]
        size = min(info.file_size, MAX_INFLATED_BYTES + 1)
        members.append(Member(name, offset, info.compress_size, _kind(info), size, info.CRC))
    return members


def inflate(data: bytes | memoryview, size: int, crc: int) -> bytes:
    try:
        whole = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size + 1)
    except zlib.error:
        whole = None
    if whole is None or len(whole) != size or zlib.crc32(whole) != crc:
        raise BadData("its bytes in the zip are damaged")
    return whole


class Inflated(Blob):
    """A deflated member. It is inflated whole at the first read."""

    def __init__(self, stored: Blob, size: int, crc: int) -> None:
        self._stored, self._size, self._crc, self.name = stored, size, crc, stored.name
        self.is_remote = stored.is_remote

    @cached_property
    def _bytes(self) -> BytesBlob:
        if self._size > MAX_INFLATED_BYTES:
            raise BadData(
                f"it is past the limit of {MAX_INFLATED_BYTES:,} bytes for a deflated member; "
                "extract it, or store it with `zip -0`"
            )
        return BytesBlob(inflate(self._stored.whole(), self._size, self._crc), self.name)

    @property
    def size(self) -> int:
        return self._size

    def identity(self) -> str:
        return self._stored.identity()

    def read(self, offset: int, count: int) -> bytes:
        return self._bytes.read(offset, count)

    def part(self, start: int, stop: int, name: str) -> Blob:
        return self._bytes.part(start, stop, name)

    def prefetch(self, blobs: Sequence[Blob]) -> None:
        self._stored.prefetch([b._stored if isinstance(b, Inflated) else b for b in blobs])

    def read_together(self, blobs: Sequence[Blob]) -> list[bytes | memoryview]:
        self.prefetch(blobs)
        return super().read_together(blobs)
