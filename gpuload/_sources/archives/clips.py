"""The clips of some archives, as WebDataset shards or as one tree."""

import os
from collections.abc import Mapping, Sequence

import numpy as np

from gpuload._base.errors import printable, warn_user
from gpuload._io.paths import PathList
from gpuload._io.volume import Volume
from gpuload._sources.archives.index import NO_LABEL, Index
from gpuload._sources.catalogue import Catalogue
from gpuload._sources.files.search import clips_under, sole_folder

_MOST_WRAPPERS = 16


def webdataset_clips(
    shards: Sequence[str], indexes: Mapping[str, Index], *, warn: bool, chosen: bool
) -> Catalogue:
    """A clip for each key, in stored order. Unless the user has `chosen` that, it may lose none."""
    seen = PathList.under_one_root(shards)
    names = []
    for shard, name in zip(shards, seen.names(), strict=True):
        start = b"\0" + os.fsencode(name) + b"/"
        names.append((b"\0" + indexes[shard].clips).replace(b"\0", start)[1 : 1 - len(start)])
    found = Catalogue(PathList(seen.root, b"".join(names)))
    if not found.paths:
        others = " or the other shards" * (len(shards) > 1)
        raise ValueError(
            f"no clips were found in {printable(shards[0])}{others}: "
            "a WebDataset sample should hold key.mp4, or key.0001.jpg and so on; for an archive of "
            "folders give archive='tree'"
        )
    doubts = [f"in {shard}, {doubt}" for shard in shards for doubt in indexes[shard].doubts]
    if doubts and not chosen:
        raise ValueError(printable(doubts[0]))
    labels = np.frombuffer(b"".join(indexes[shard].labels for shard in shards), "<i8")
    lacking = labels == NO_LABEL
    if not lacking.any():
        found.labels = labels.copy()
    elif warn and any(indexes[shard].has_labels for shard in shards):
        warn_user(
            f"the clips get no labels, because {found.paths[int(lacking.argmax())]} has "
            "no .cls with a whole number; add one, or give labels="
        )
    return found


def _wrappers(archive: str, volume: Volume) -> list[str]:
    """The folders that hold everything, outermost first, as after `tar cf a.tar data/train`."""
    names: list[str] = []
    while len(names) < _MOST_WRAPPERS and (
        name := sole_folder(os.path.join(archive, *names), volume)
    ):
        names.append(name)
    return names


def tree_root(archive: str, volume: Volume) -> str:
    """The folder that was archived."""
    return os.path.join(archive, *_wrappers(archive, volume))


def merged_trees(
    archives: Sequence[str], volume: Volume, *, flow_only: bool
) -> tuple[PathList, list[str]]:
    """The clips of the folder that they would all be extracted into, and their names there."""
    top = os.path.commonpath(["/".join(_wrappers(archive, volume)) for archive in archives])
    roots = [os.path.join(archive, top).rstrip("/") for archive in archives]
    seen = PathList.under_one_root(roots)
    found = sorted(
        (name.split("/"), os.path.join(place, name).rstrip("/"))
        for root, place in zip(roots, seen.names(), strict=True)
        for name in clips_under(root, volume, flow_only=flow_only)
    )
    if not found:
        raise ValueError(f"no clips were found in {printable(archives[0])} or the other archives")
    return PathList(seen.root, (path for _, path in found)), ["/".join(name) for name, _ in found]
