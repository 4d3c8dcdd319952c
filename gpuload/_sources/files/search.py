"""Finding the clips under a folder."""

import os
import warnings

import numpy as np

from gpuload._base.errors import LoaderWarning
from gpuload._io.paths import PathList
from gpuload._io.walking import Contents, is_folder, walk
from gpuload._sources.catalogue import Catalogue
from gpuload._sources.files.frame_names import DIRECTION_FOLDERS, is_frame_name

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"),
    *(".flv", ".wmv", ".ogv", ".3gp", ".mxf", ".gif", ".y4m", ".h264", ".hevc"),
    *(".vob", ".m2v", ".asf", ".ivf", ".264", ".h265", ".265", ".dv", ".rm", ".rmvb", ".nut"),
)
VIDEO_SUFFIX_PATTERN = rf"\.(?i:{'|'.join(suffix[1:] for suffix in VIDEO_SUFFIXES)})"
ARCHIVES = (".zip", ".rar", ".tar", ".tar.gz", ".tgz", ".7z")
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_NOT_DATA = ("__MACOSX", "lost+found", "@eaDir")
# Frames make a folder a clip, whatever else it holds, if they far outnumber its videos and
# subfolders and are at least this many.
_CONVINCING_FRAMES, _CONVINCING_AT_THE_TOP, _FAR = 8, 32, 4


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def _contents(folder: str) -> Contents:
    videos, folders, frames = [], [], 0
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if frames >= _CONVINCING_AT_THE_TOP and name.endswith((".jpg", ".png")):
                frames += 1  # Most entries of a data set end here, unexamined.
            elif name.startswith(".") or name in _NOT_DATA:
                continue
            elif is_folder(entry):
                folders.append(name)
            elif is_video_name(name):
                videos.append(name)
            else:
                frames += is_frame_name(name)
    return Contents(videos, folders, frames)


def _is_clip(folder: str, contents: Contents, at_the_top: bool) -> bool:
    videos, folders, frames = contents
    others = len(videos) + len(folders)
    enough = _CONVINCING_AT_THE_TOP if at_the_top else _CONVINCING_FRAMES
    if frames > _FAR * others and (frames >= enough or not others):
        return True
    return len(folders) <= _FAR and any(
        x in folders and y in folders and _contents(os.path.join(folder, x)).frames
        for x, y in DIRECTION_FOLDERS
    )


def _walk(root: str) -> list[str]:
    def contents_of(folder: str) -> Contents:
        contents = _contents(folder)
        # Whatever else lies in a clip's folder is not looked at.
        return Contents(frames=1) if _is_clip(folder, contents, folder == root) else contents

    return walk(root, contents_of)


def _is_empty(folder: str) -> bool:
    return all(name.startswith(".") or name == "Thumbs.db" for name in os.listdir(folder))


def _flow_tree(root: str) -> str | None:
    """`u` if the root holds just the two trees `u/<video>` and `v/<video>`."""
    videos, folders, _ = _contents(root)
    for x, y in DIRECTION_FOLDERS:
        paired = not videos and sorted(folders) == [x, y]
        if paired and not _contents(os.path.join(root, x)).frames:
            return x
    return None


def search(root: str, *, flow_only: bool = False) -> Catalogue:
    """Every video and frame folder under `root`, in sorted order, labelled by class folders."""
    tree = _flow_tree(root) if flow_only else None
    root = os.path.join(root, tree) if tree else root
    names = _walk(root)
    if not names:
        archive = next((n for n in sorted(os.listdir(root)) if n.lower().endswith(ARCHIVES)), None)
        raise ValueError(
            f"no clips were found under {root}: it should hold videos (.mp4, .avi, .mkv, .webm, "
            "...) or folders of numbered frames (img_00001.jpg, ...)"
            + f"; extract {archive} first"
            * bool(archive)
        )
    if names == [""]:
        return Catalogue(PathList(os.path.dirname(root), [os.path.basename(root)]))

    catalogue = Catalogue(PathList(root, names))
    class_names = [name.partition(os.sep)[0] for name in names if os.sep in name]
    if len(class_names) == len(names):
        # An empty class still takes its number, so that splits of a data set agree.
        others = set(_contents(root).folders) - set(class_names)
        empty = (name for name in others if _is_empty(os.path.join(root, name)))
        catalogue.classes = sorted({*class_names, *empty})
        numbers = {name: number for number, name in enumerate(catalogue.classes)}
        catalogue.labels = np.array([numbers[name] for name in class_names], np.int64)
        if len(numbers) > 1 and _SPLITS.issuperset(map(str.lower, numbers)):
            warnings.warn(
                f"the labels under {root} are {' and '.join(numbers)}, which look like splits and "
                f"not classes; give one of them as the source, such as {root}/{class_names[0]}",
                LoaderWarning,
                stacklevel=4,
            )
    elif len(set(class_names)) > 1:
        stray = next(name for name in names if os.sep not in name)
        warnings.warn(
            f"the clips under {root} get no labels, because {stray!r} lies outside the class "
            "folders; move it into one, or give labels=",
            LoaderWarning,
            stacklevel=4,
        )
    return catalogue
