"""From the `source` and `annotations` of `Clips` to a catalogue."""

import io
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._formats.pack.shards import SUFFIX
from gpuload._io.volume import Volume
from gpuload._sources import catalogue
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.reading import read_annotations
from gpuload._sources.catalogue import Catalogue
from gpuload._sources.files.frame_names import DIRECTION_FOLDERS
from gpuload._sources.files.search import ARCHIVES, search
from gpuload._sources.pack.index import INDEX_NAME, PackIndex, is_pack
from gpuload._sources.pack.storage import not_packed, open_pack

_NOT_CLIPS = {
    (".txt", ".csv", ".tsv", ".json", ".jsonl"): (
        "a list; give it as annotations=, and the folder that holds the clips as the source"
    ),
    (".jpg", ".jpeg", ".bmp"): "one image; give the folder of numbered frames",
    (".wav", ".flac", ".mp3"): "sound alone; read it with AudioWindows",
    (".lmdb", ".mdb", ".tfrecord", ".tfrecords"): "a file of records; read it with Records",
    (INDEX_NAME, SUFFIX): "a part of a pack; give the pack's folder",
    ARCHIVES: "an archive; extract it, and give its folder",
}


def existing(what: str, path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{what} must be a path, not {path!r:.80}")
    absolute = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(absolute):
        if "://" in str(path):
            raise FileNotFoundError(f"{what} {path} is a URL; download it, or mount its storage")
        hint = "; for a pattern, give its folder or sorted(glob.glob(...))" * ("*" in str(path))
        raise FileNotFoundError(f"{what} {absolute:.1000} does not exist{hint}")
    return absolute


def _listed_files(source: Any) -> Catalogue:
    """For a source that is no folder: one video, or a list of paths."""
    if isinstance(source, str):
        for suffixes, advice in _NOT_CLIPS.items():
            if source.lower().endswith(suffixes):
                raise ValueError(f"the source {source} is {advice}")
        return catalogue.from_paths([source])
    if not isinstance(source, Iterable) or isinstance(source, bytes | Mapping):
        raise TypeError(f"source must be a folder or a list of paths, not {source!r:.80}")
    paths = list(source)
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            held = isinstance(path, bytes | bytearray | memoryview | io.IOBase)
            advice = "write each video to a file" if held else "give labels with labels=[...]"
            raise TypeError(f"a list source holds paths, not {path!r:.60}; {advice}")
    found = catalogue.from_paths(paths)
    # Missing files are bad samples, but a list whose every probe misses is a wrong path.
    probes = np.unique(np.linspace(0, len(found.paths) - 1, 64).astype(int)).tolist()
    if not any(os.path.exists(found.paths[i]) for i in probes):
        raise FileNotFoundError(
            f"the listed paths do not exist, starting with {found.paths[0]:.1000}"
        )
    return found


def _not_on_disk(found: Catalogue) -> NDArray[np.bool_]:
    names = found.paths.names()
    return np.array(Tree(found.paths.root).as_listed(names), object) != np.array(names, object)


def _folder_tree(root: str, *, flow_only: bool) -> Tree:
    """Flow alone may lie in two trees, `u/<video>` and `v/<video>`."""
    for pair in DIRECTION_FOLDERS if flow_only else ():
        if all(os.path.isdir(os.path.join(root, name)) for name in pair):
            return Tree(os.path.join(root, pair[0]))
    return Tree(root)


def find_clips(
    source: Any,
    annotations: str | None,
    reading: Mapping[str, Any],
    modalities: list[str],
    volume: Volume,
    *,
    flow_only: bool,
    check: bool,
) -> tuple[Catalogue, NDArray[np.bool_], PackIndex | None]:
    """The clips, which of them are not there, and the pack that holds them, if one does.

    `reading` is for `read_annotations`. A plain list of paths is checked only with `check`.
    """
    if isinstance(source, str | os.PathLike):
        source = existing("the source", source)
    pack = found = None
    if not (isinstance(source, str) and volume.is_folder(source)):
        found = _listed_files(source)
    elif is_pack(source, volume):
        pack = open_pack(source, modalities, volume)
        found = pack.catalogue

    if annotations is None:
        listed = found is not None and pack is None
        found = found or search(source, volume, flow_only=flow_only)
        absent = _not_on_disk(found) if listed and check else np.zeros(len(found.paths), bool)
    else:
        tree = (
            Tree(found.paths.root, found.paths.names())
            if found
            else _folder_tree(source, flow_only=flow_only)
        )
        found, absent = read_annotations(annotations, tree, **reading)
    if pack:
        absent |= not_packed(pack, modalities, found.paths)
    return found, absent, pack
