"""Opening the clips of a pack."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._formats.pack.shards import PIECE, REPAIR, ShardReader
from gpuload._io.paths import PathList, SharesArrays
from gpuload._sources.files.storage import Footage, LooseFiles, Storage, cut_short_warning
from gpuload._sources.pack.copies import PackedImages, PackedVideo
from gpuload._sources.pack.h264 import ReencodedVideo
from gpuload._sources.pack.index import PLACE, PackIndex, read_index


def open_pack(folder: str, modalities: list[str]) -> PackIndex:
    index = read_index(folder)
    for name in modalities:
        if name not in index.places:
            raise ValueError(
                f"the pack {folder} holds no {name}; give modalities={tuple(index.places)}, or "
                "pack it again with --modalities rgb,flow"
            )
    for name, size in index.shards.items():
        path = os.path.join(folder, name)
        if not os.path.isfile(path):
            raise FileNotFoundError(f"the pack {folder} lacks its file {name}; {REPAIR}")
        if (found := os.path.getsize(path)) != size:
            raise ValueError(f"{path} has {found:,} bytes and should have {size:,}; {REPAIR}")
    return index


def _places_for(index: PackIndex, modality: str, paths: PathList) -> NDArray[Any]:
    """The records of `paths`, which may be any choice of the pack's names."""
    if paths is index.catalogue.paths:
        return index.places[modality]
    rows = {name: row for row, name in enumerate(index.catalogue.paths.names())}
    places = np.append(index.places[modality], np.zeros(1, PLACE))
    return places[[rows.get(name, -1) for name in paths.names()]]


def not_packed(index: PackIndex, modalities: list[str], paths: PathList) -> NDArray[np.bool_]:
    absent = np.zeros(len(paths), bool)
    for name in modalities:
        if index.bad.get(name):
            absent |= _places_for(index, name, paths)["size"] == 0
    return absent


@dataclass(frozen=True)
class PackedModality(SharesArrays):
    paths: PathList
    shards: list[str]
    places: NDArray[Any]
    bad: dict[str, str]
    is_flow: bool
    flow_bound: float
    short_side: int

    def open(self, index: int, resources: ExitStack) -> Footage:
        offset, size, crc, number = self.places[index].tolist()
        if not size:
            cause = self.bad.get(self.paths.name(index))
            raise BadData(f"it could not be packed: {cause}" if cause else "it is not in the pack")
        path = os.path.join(self.paths.root, self.shards[number])
        shard = resources.enter_context(ShardReader(path))
        facts, sections = table = shard.table(offset, size, crc)
        pieces = np.frombuffer(sections["pieces"], PIECE)

        if facts["kind"] == "images":
            if facts.get("flow_bound", self.flow_bound) != self.flow_bound:
                raise BadData(
                    f"its flow was packed for flow_bound={facts['flow_bound']:g}, not "
                    f"{self.flow_bound:g}; give that, or pack it again with --flow-bound"
                )
            numbers: Any = range(len(pieces) // (1 + self.is_flow))
            if "numbers" in sections:
                numbers = np.frombuffer(sections["numbers"], "<i8").tolist()
            images = PackedImages(shard, pieces, grey=self.is_flow, short_side=self.short_side)
            return Footage(images, numbers)

        video: PackedVideo | ReencodedVideo
        if facts["kind"] == "video":
            video = resources.enter_context(PackedVideo(shard, pieces, table))
        elif facts["kind"] == "h264":
            video = ReencodedVideo(shard, pieces, table)
        else:
            raise BadData(f"it is packed as {facts['kind']!r}, which is unknown; upgrade gpuload")
        warning = cut_short_warning(self.paths[index], len(video)) if facts["cut_short"] else None
        return Footage(video, range(len(video)), video.times, warning)


@dataclass(frozen=True)
class PackedFiles:
    """Flow may lie outside the pack, and is then read from `loose`."""

    packed: dict[str, PackedModality]
    loose: Storage

    def rgb(self, index: int, resources: ExitStack) -> Footage:
        return self.packed["rgb"].open(index, resources)

    def flow(self, index: int, resources: ExitStack) -> Footage:
        if "flow" in self.packed:
            return self.packed["flow"].open(index, resources)
        return self.loose.flow(index, resources)


def packed_files(index: PackIndex, modalities: list[str], loose: LooseFiles) -> PackedFiles:
    def modality(name: str) -> PackedModality:
        places, bad = _places_for(index, name, loose.paths), index.bad.get(name, {})
        reading = name == "flow", loose.flow_bound, loose.short_side
        return PackedModality(loose.paths, list(index.shards), places, bad, *reading)

    return PackedFiles({name: modality(name) for name in modalities}, loose)
