"""From the `source` and `annotations` of `Clips` to a catalogue."""

import os
from collections.abc import Iterable, Mapping
from itertools import compress, filterfalse
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import StoreError, printable
from gpuload._formats.pack.shards import SUFFIX
from gpuload._io.paths import PathList
from gpuload._io.remote import admit_all, check_url, is_url, public_url
from gpuload._io.volume import Volume
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.reading import read_annotations
from gpuload._sources.archives.clips import merged_trees, tree_root, webdataset_clips
from gpuload._sources.catalogue import Catalogue
from gpuload._sources.containers import ListedTree
from gpuload._sources.files.frame_names import DIRECTION_FOLDERS
from gpuload._sources.files.search import ARCHIVES, is_video_name, labelled, search
from gpuload._sources.pack.index import INDEX_NAME, PackIndex, is_pack
from gpuload._sources.pack.joining import joined_packs, open_packs, pack_above, packs_of
from gpuload._sources.pack.storage import not_packed, open_pack
from gpuload._sources.places import Places, check_there

_MOST_FAILED_PROBES = 3
_NOT_CLIPS = {
    (".txt", ".csv", ".tsv", ".json", ".jsonl"): (
        "a list; give it as annotations=, and the folder that holds the clips as the source"
    ),
    (".jpg", ".jpeg", ".bmp"): "one image; give the folder of numbered frames",
    (".wav", ".flac", ".mp3"): "sound alone; read it with AudioWindows",
    (".lmdb", ".mdb", ".tfrecord", ".tfrecords"): "a file of records; read it with Records",
    (INDEX_NAME, SUFFIX): "a part of a pack; give the pack's folder",
    ARCHIVES: "an archive; extract it, as only .tar and .zip are read in place",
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


def _any_exists(paths: list[str], volume: Volume) -> bool:
    """The first few links may fail without the others, so a store's error waits for their turn."""
    failures = []
    for path in paths:
        try:
            if volume.exists(path):
                return True
        except StoreError as error:
            failures.append(error)
            if len(failures) == _MOST_FAILED_PROBES:
                break
    if failures:
        raise failures[0]
    return False


def _listed_files(source: str | list[str], volume: Volume) -> Catalogue:
    """For a source that is no folder: one video, or a list of paths."""
    if isinstance(source, str):
        check_there("the source", source, volume)
        for suffixes, advice in _NOT_CLIPS.items():
            if source.lower().endswith(suffixes):
                raise ValueError(f"the source {source} is {advice}")
        return Catalogue(PathList.under_one_root([source]))
    # Missing files are bad samples, but a list whose every probe misses is a wrong path.
    probes = np.unique(np.linspace(0, len(source) - 1, 64).astype(int)).tolist()
    if not _any_exists([source[i] for i in probes], volume):
        raise FileNotFoundError(f"the listed paths do not exist, starting with {source[0]:.1000}")
    return Catalogue(PathList.under_one_root(source))


def _not_there(paths: PathList, volume: Volume) -> NDArray[np.bool_]:
    if not volume.is_folder(paths.root):  # A web server lists nothing.
        return np.array([not volume.exists(path) for path in paths])
    names = paths.names()
    found = Tree(paths.root, volume=volume).as_listed(names)
    return np.array(found, object) != np.array(names, object)


def _listed_root(root: str, volume: Volume, *, flow_only: bool) -> str:
    """Flow alone may lie in two trees, `u/<video>` and `v/<video>`."""
    for pair in DIRECTION_FOLDERS if flow_only else ():
        if all(volume.is_folder(os.path.join(root, name)) for name in pair):
            return os.path.join(root, pair[0])
    return root


def _admitted(paths: PathList, places: Places) -> PathList:
    """A list is data, and must not be able to make requests that its user did not expect."""
    if b"://" not in paths.packed.tobytes():
        return paths
    for name in (names := paths.names()):
        check_url(name)
    if not places.follows_urls and (url := next(filter(is_url, names), None)):
        raise ValueError(
            f"the list names URLs, such as {printable(public_url(url)):.200}, but the source is "
            "local; give storage_options={} to fetch them, or the folder of their downloads as "
            "the source"
        )
    return PathList(paths.root, admit_all(names, places.volume))


def _may_be_a_pack(path: str, volume: Volume) -> bool:
    """A web server has no folders, but may hold a pack all the same."""
    return volume.is_folder(path) or (is_url(path) and not is_video_name(path))


def _packs(
    source: str | list[str], modalities: list[str], volume: Volume, **taken: bool
) -> PackIndex | None:
    """The index of the source, if that is one pack or several."""
    paths = [source] if isinstance(source, str) else source

    def holds_one(path: str) -> bool:
        return _may_be_a_pack(path, volume) and is_pack(path, volume)

    if not holds_one(paths[0]):
        return None
    if other := next(filterfalse(holds_one, paths[1:]), None):
        raise ValueError(f"the source lists both packs and {other}; give only one kind")
    if len(paths) == 1:
        return open_pack(paths[0], modalities, volume)
    return open_packs(paths, modalities, volume, **taken)


def _in_packs(
    source: str | list[str], modalities: list[str], volume: Volume
) -> tuple[Catalogue, PackIndex] | None:
    """For a source that names clips inside packs, as `Clips.paths` does."""
    paths = [source] if isinstance(source, str) else source
    if not pack_above(paths[0], volume):
        return None
    pack = open_packs(packs_of(paths, volume), modalities, volume)
    root = pack.catalogue.paths.root
    return Catalogue(PathList(root, (p.removeprefix(os.path.join(root, "")) for p in paths))), pack


def _check_all_packed(paths: PathList, absent: NDArray[np.bool_], packs: Iterable[str]) -> None:
    inside = tuple(f"{folder}/" for folder in packs)
    if loose := next((n for n in compress(paths.names(), ~absent) if not n.startswith(inside)), ""):
        raise ValueError(
            printable(f"the list names clips in {inside[0]}, which is a pack, and also {loose}; ")
            + "pack those too, or give only one kind"
        )


def _is_webdataset(places: Places, archive: str | None) -> bool:
    if archive is None:
        shards = places.shards
        return len(shards) > 1 or any(places.indexes[shard].like_webdataset for shard in shards)
    if not places.shards:
        raise ValueError("archive= says how to read a source of .tar or .zip files; remove it")
    return archive == "webdataset"


class Found(NamedTuple):
    catalogue: Catalogue
    absent: NDArray[np.bool_]
    pack: PackIndex | None
    searched: str | None  # the folder, if the clips are all that a search of it found
    volume: Volume  # which also covers the containers that a list leads into


def find_clips(
    places: Places,
    reading: Mapping[str, Any],
    modalities: list[str],
    *,
    archive: str | None,
    flow_only: bool,
    check: bool,
    with_labels: bool,
) -> Found:
    """`reading` is for `read_annotations`. A plain list of paths is checked only with `check`."""
    source, annotations, volume = places.source, places.annotations, places.volume
    folder = source if isinstance(source, str) else ""
    pack = found = absent = merged = None
    listed = annotations is not None
    if _is_webdataset(places, archive):
        found = webdataset_clips(
            places.shards, places.indexes, warn=annotations is None, chosen=bool(archive)
        )
    elif len(places.shards) > 1:
        paths, merged = merged_trees(places.shards, volume, flow_only=flow_only)
        found = (
            labelled(paths, merged, lambda used: ()) if annotations is None else Catalogue(paths)
        )
    elif places.shards:
        folder = tree_root(places.shards[0], volume)
    elif pack := _packs(
        source, modalities, volume, with_labels=with_labels and not listed, with_spans=not listed
    ):
        found = pack.catalogue
    elif not (folder and volume.is_folder(folder)):
        try:
            found = _listed_files(source, volume)
            absent = _not_there(found.paths, volume) if check and not listed else None
        except FileNotFoundError:
            if not (packed := _in_packs(source, modalities, volume)):
                raise
            found, pack = packed

    searched = folder if found is None and annotations is None else None
    if annotations is None:
        found = found or search(folder, volume, flow_only=flow_only)
        absent = np.zeros(len(found.paths), bool) if absent is None else absent
    else:
        names = found.paths.names() if found else []
        tree = (
            Tree(found.paths.root, merged or names, volume)
            if found
            else ListedTree(_listed_root(folder, volume, flow_only=flow_only), volume, modalities)
        )
        found, absent = read_annotations(annotations, tree, **reading)
        volume = tree.volume
        if isinstance(tree, ListedTree) and tree.packs:
            pack = joined_packs(tree.root, tree.packs)
            _check_all_packed(found.paths, absent, tree.packs)
        if merged:
            real = dict(zip(merged, names, strict=True))
            found.paths = PathList(tree.root, (real.get(n, n) for n in found.paths.names()))
        found.paths = found.paths if pack else _admitted(found.paths, places)
    if pack:
        absent |= not_packed(pack, modalities, found.paths)
    return Found(found, absent, pack, searched, volume)
