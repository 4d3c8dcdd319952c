"""The index of one archive: where its members lie, and its clips if it is a WebDataset shard."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import msgspec
import numpy as np

from gpuload._base.errors import BadData, StoreError, placed
from gpuload._formats.archives import members as kinds
from gpuload._formats.archives.members import Member, Window, is_label, tidy_name
from gpuload._formats.archives.tar import read_headers, read_with_sidecar
from gpuload._formats.archives.zip import extract, read_directory
from gpuload._io.blob import Blob
from gpuload._io.volume import Volume
from gpuload._sources.files.frame_names import is_frame_name
from gpuload._sources.files.video_names import is_video_name

VERSION = 2
ROW = np.dtype(
    [("offset", "<u8"), ("stored", "<u8"), ("kind", "u1"), ("size", "<u4"), ("crc", "<u4")]
)
NO_LABEL = -(2**63)

_LABEL = re.compile(r"\s*-?\d{1,18}\s*", re.ASCII)
_UNTIDY = re.compile(r"/\.{0,2}/|\0")
_NOT_DATA = re.compile(r"/\.|/$|^\.|^__[^/]*__/|^__MACOSX/")
_MOST_LINKS = 8


class Index(msgspec.Struct):
    """Each name ends with a NUL."""

    names: bytes  # sorted; a folder's name ends with "/"
    rows: bytes  # a `ROW` for each name
    hashes: bytes  # sorted uint64: `name_hash` in the high half, and the row in the low
    clips: bytes  # as WebDataset, in stored order: a video's name, or the key of some frames
    labels: bytes  # an int64 for each clip
    has_labels: bool  # whether any clip has a .cls, even one that holds no number
    like_webdataset: bool
    doubts: list[str]  # each way in which reading it as WebDataset would leave out clips


def name_hash(name: bytes) -> int:
    """`key/0001.jpg` and `key.0001.jpg` have the same."""
    return zlib.crc32(name.replace(b"/", b"."))


def _tar_members(path: str, volume: Volume, notes: list[str]) -> list[Member]:
    for sidecar in (f"{path}.idx", f"{path[:-4]}.idx"):
        with suppress(OSError, BadData, StoreError):  # A signed URL opens only its own object.
            if volume.exists(sidecar):
                if members := read_with_sidecar(volume.blob(sidecar), partial(volume.blob, path)):
                    return members
                notes.append(f"{sidecar} does not describe its tar, and is ignored; make it again")
    return read_headers(volume.blob(path))


def _by_name(members: list[Member]) -> dict[str, Member]:
    """As extraction would leave them: the last of a name wins, and links lead to their files."""
    if _UNTIDY.search("/".join(["", *(member.name for member in members), ""])):
        members = [member._replace(name=tidy_name(member.name)) for member in members]
    found = {m.name + "/" * (m.kind == kinds.FOLDER): m for m in members if m.name}
    for name in [name for name, member in found.items() if member.kind == kinds.LINK]:
        member = found[name]
        for _ in range(_MOST_LINKS):
            if member.kind == kinds.LINK:
                member = found.get(member.text or "", member)
        found[name] = member
    return found


def _samples(names: Iterable[str]) -> dict[str, list[str]]:
    """The suffixes of each key. A key ends at the first dot of the file's own name."""
    samples: dict[str, list[str]] = {}
    for name in names:
        dot = name.find(".", name.rfind("/") + 1)
        if dot > 0:
            samples.setdefault(name[:dot], []).append(name[dot + 1 :])
    return {key: each for key, each in samples.items() if not _NOT_DATA.search(key)}


def _label(member: Member | None, file: Window) -> int:
    if member is None or member.kind > kinds.DEFLATED or not is_label(member):
        return NO_LABEL
    if (text := member.text) is None:  # A tar's labels are read with its headers.
        data = file.at(member.offset, member.stored)
        try:
            text = bytes(extract(data, member.kind, member.size, member.crc)).decode("latin-1")
        except BadData as error:
            raise placed(member.name, error) from None
    return int(text) if _LABEL.fullmatch(text) else NO_LABEL


def _joined(names: Iterable[str]) -> bytes:
    return os.fsencode("\0".join([*names, ""]))


def _index_of(members: list[Member], blob: Blob) -> Index:
    found, file = _by_name(members), Window(blob)
    clips, labels, doubts, with_sidecars, of_frames = [], [], {}, 0, []
    has_labels = False
    counts = Counter(member.name for member in members if member.kind != kinds.FOLDER)
    repeated = _samples(tidy_name(name) for name, count in counts.items() if count > 1)
    for key, suffixes in _samples(found).items():
        videos = [suffix for suffix in suffixes if is_video_name(f".{suffix}")]
        frames = 0 if videos else sum(map(is_frame_name, suffixes))
        if not (videos or frames):
            continue
        clips.append(f"{key}.{videos[0]}" if videos else key)
        labels.append(_label(found.get(f"{key}.cls"), file))
        has_labels |= "cls" in suffixes
        with_sidecars += len(suffixes) > len(videos) + frames
        if frames:
            of_frames.append(os.path.dirname(key))
        if len(videos) > 1:
            doubts["videos"] = (
                f"{key} has several videos; give archive='tree' to take them all, or "
                "archive='webdataset' to take the first"
            )
        if key in repeated:
            doubts["names"] = (
                f"files of {key} come twice; give each sample its own key or, if the later files "
                "replace the earlier, archive='webdataset'"
            )
    # In a tree, `img.0001.jpg` has a folder to itself, or shares it with flow.
    keyed_frames = len(of_frames) > 1 and (
        "" in of_frames or len(of_frames) > 3 * len(set(of_frames))
    )
    names = sorted(found, key=None if "".join(found).isascii() else os.fsencode)
    packed = _joined(names)
    hashes = np.array(list(map(name_hash, packed.split(b"\0")[:-1])), np.uint64)
    return Index(
        packed,
        np.array([found[name][1:6] for name in names], ROW).tobytes(),
        np.sort(hashes << 32 | np.arange(len(names), dtype=np.uint64)).tobytes(),
        _joined(clips),
        np.array(labels, "<i8").tobytes(),
        has_labels,
        2 * with_sidecars > len(clips) or keyed_frames,
        list(doubts.values()),
    )


def make_index(path: str, volume: Volume, notes: list[str]) -> Index:
    """`notes` gets what the user should hear of."""
    blob = volume.blob(path)
    is_zip = path.lower().endswith(".zip")
    return _index_of(read_directory(blob) if is_zip else _tar_members(path, volume, notes), blob)
