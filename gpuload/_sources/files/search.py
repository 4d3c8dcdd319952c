"""Finding the clips under a folder."""

import os
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from gpuload._base.errors import warn_user
from gpuload._io.paths import PathList
from gpuload._io.volume import LOCAL, Volume
from gpuload._io.walking import Contents, is_folder, walk, with_suffix
from gpuload._sources.catalogue import Catalogue
from gpuload._sources.files.frame_names import DIRECTION_FOLDERS, is_frame_name
from gpuload._sources.files.video_names import (
    DOUBTFUL_SUFFIXES,
    VIDEO_SUFFIX_PATTERN,
    VIDEO_SUFFIXES,
    is_video_name,
    videos_among,
)

__all__ = ["ARCHIVES", "VIDEO_SUFFIXES", "VIDEO_SUFFIX_PATTERN", "is_video_name", "search"]

ARCHIVES = (".zip", ".rar", ".tar", ".tar.gz", ".tgz", ".7z")
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_NOT_DATA = ("__MACOSX", "lost+found", "@eaDir")
# Frames make a folder a clip, whatever else it holds, if they far outnumber its videos and
# subfolders and are at least this many.
_CONVINCING_FRAMES, _CONVINCING_AT_THE_TOP, _FAR = 8, 32, 4


def _contents(
    volume: Volume, folder: str, *, flow_only: bool = False, at_the_top: bool = False
) -> Contents:
    videos, folders, doubtful, frames = [], [], [], 0
    for entry in volume.scan(folder):
        name = entry.name
        if frames >= _CONVINCING_AT_THE_TOP and name.endswith(".jpg"):
            frames += 1  # Most entries of a data set end here or with PNG, unexamined.
        elif name[0] == "." or name in _NOT_DATA:
            continue
        elif frames >= _CONVINCING_AT_THE_TOP and name.endswith(".png"):
            frames += 1
            doubtful.append(name)
        elif is_folder(entry):
            folders.append(name)
        elif is_video_name(name):
            videos.append(name)
        else:
            lower = name.lower()
            frames += is_frame_name(name) and (flow_only or not lower.endswith(".pfm"))
            if lower.endswith(DOUBTFUL_SUFFIXES):
                doubtful.append(name)
    # An animation beside class folders, beside its own video or among frames only illustrates them.
    if doubtful and not (at_the_top and folders):
        if stems := {name.rpartition(".")[0] for name in videos}:
            doubtful = [name for name in doubtful if name.rpartition(".")[0] not in stems]
        if moving := videos_among(folder, doubtful, volume):
            stills = sum(map(is_frame_name, set(volume.names(folder)).difference(moving)))
            if stills <= len(moving) + len(videos):
                return Contents(videos + moving, folders, stills)
    return Contents(videos, folders, frames)


def _is_clip(volume: Volume, folder: str, contents: Contents, at_the_top: bool) -> bool:
    videos, folders, frames = contents
    others = len(videos) + len(folders)
    enough = _CONVINCING_AT_THE_TOP if at_the_top else _CONVINCING_FRAMES
    if frames > _FAR * others and (frames >= enough or not others):
        return True
    return len(folders) <= _FAR and any(
        x in folders and y in folders and _contents(volume, os.path.join(folder, x)).frames
        for x, y in DIRECTION_FOLDERS
    )


def clips_under(root: str, volume: Volume, *, flow_only: bool) -> list[str]:
    def contents_of(folder: str) -> Contents:
        contents = _contents(volume, folder, flow_only=flow_only, at_the_top=folder == root)
        # Whatever else lies in a clip's folder is not looked at.
        return (
            Contents(frames=1) if _is_clip(volume, folder, contents, folder == root) else contents
        )

    return walk(root, contents_of)


def passed_over(root: str, clips: Iterable[str], volume: Volume = LOCAL) -> dict[str, int]:
    """How many files under `root` belong to none of the clips, by suffix, the commonest first."""
    taken = set(clips)

    def contents_of(folder: str) -> Contents:
        unseen = folder in taken or os.path.basename(folder) in _NOT_DATA
        return Contents() if unseen else with_suffix(folder, "", volume)

    left = (name for name in walk(root, contents_of) if os.path.join(root, name) not in taken)
    return dict(Counter(os.path.splitext(name)[1].lower() for name in left).most_common())


def sole_folder(folder: str, volume: Volume) -> str | None:
    """The name of its one subfolder, if that is no clip and no clip lies beside it."""
    videos, folders, _ = _contents(volume, folder, at_the_top=True)
    if videos or len(folders) != 1:
        return None
    [name] = folders
    below = os.path.join(folder, name)
    return (
        None if _is_clip(volume, below, _contents(volume, below, flow_only=True), False) else name
    )


def _is_empty(volume: Volume, folder: str) -> bool:
    return all(name.startswith(".") or name == "Thumbs.db" for name in volume.names(folder))


def _flow_tree(volume: Volume, root: str) -> str | None:
    """`u` if the root holds just the two trees `u/<video>` and `v/<video>`."""
    videos, folders, _ = _contents(volume, root)
    for x, y in DIRECTION_FOLDERS:
        paired = not videos and sorted(folders) == [x, y]
        if paired and not _contents(volume, os.path.join(root, x)).frames:
            return x
    return None


def _about(archive: str) -> str:
    if archive.lower().endswith((".tar", ".zip")):
        return f"for its archives, give a pattern such as *{archive[-4:]}"
    return f"extract {archive} first"


def search(root: str, volume: Volume = LOCAL, *, flow_only: bool = False) -> Catalogue:
    """Every video and frame folder under `root`, in sorted order, labelled by class folders."""
    tree = _flow_tree(volume, root) if flow_only else None
    root = os.path.join(root, tree) if tree else root
    names = clips_under(root, volume, flow_only=flow_only)
    if not names:
        archive = next(
            (n for n in sorted(volume.names(root)) if n.lower().endswith(ARCHIVES)), None
        )
        others = " or ".join([suffix for suffix in passed_over(root, (), volume) if suffix][:3])
        advice = f"; if its {others} files are videos, give a list of their paths" * bool(others)
        raise ValueError(
            f"no clips were found under {root}: it should hold videos (.mp4, .avi, .mkv, .webm, "
            "...) or folders of numbered frames (img_00001.jpg, ...)"
            + (f"; {_about(archive)}" if archive else advice)
        )
    if names == [""]:
        return Catalogue(PathList(os.path.dirname(root), [os.path.basename(root)]))

    def empty_classes(used: set[str]) -> Iterable[str]:
        unused = set(_contents(volume, root, at_the_top=True).folders) - used
        return (name for name in unused if _is_empty(volume, os.path.join(root, name)))

    return labelled(PathList(root, names), names, empty_classes)


def labelled(
    paths: PathList, names: list[str], empty_classes: Callable[[set[str]], Iterable[str]]
) -> Catalogue:
    """The first folder in the name of each clip is its class."""
    catalogue, root = Catalogue(paths), paths.root
    class_names = [name.partition(os.sep)[0] for name in names if os.sep in name]
    if len(class_names) == len(names):
        # An empty class still takes its number, so that splits of a data set agree.
        catalogue.classes = sorted({*class_names, *empty_classes(set(class_names))})
        numbers = {name: number for number, name in enumerate(catalogue.classes)}
        catalogue.labels = np.array([numbers[name] for name in class_names], np.int64)
        if len(numbers) > 1 and _SPLITS.issuperset(map(str.lower, numbers)):
            warn_user(
                f"the labels under {root} are {' and '.join(numbers)}, which look like splits and "
                f"not classes; give one of them as the source, such as {root}/{class_names[0]}"
            )
    elif len(set(class_names)) > 1:
        stray = next(name for name in names if os.sep not in name)
        warn_user(
            f"the clips under {root} get no labels, because {stray!r} lies outside the class "
            "folders; move it into one, or give labels="
        )
    return catalogue
