"""Finding the clips under a folder."""

import os
import warnings
from collections.abc import Iterator

import numpy as np

from gpuload._base.errors import LoaderWarning
from gpuload._sources.catalogue import Catalogue
from gpuload._sources.frame_names import DIRECTION_FOLDERS, is_frame_name
from gpuload._sources.paths import PathList

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"),
    *(".flv", ".wmv", ".ogv", ".3gp", ".mxf", ".gif", ".y4m", ".h264", ".hevc"),
)
# This many frames with nothing else between them settle that a folder is a clip.
_CONVINCING_FRAMES = 32


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def _contents(folder: str) -> tuple[list[str], list[str], int]:
    """The videos and subfolders of `folder`, and how many frames were seen."""
    videos, folders, frames = [], [], 0
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "lost+found"):
                continue
            if entry.is_dir():
                folders.append(entry.name)
            elif is_video_name(entry.name):
                videos.append(entry.name)
            elif is_frame_name(entry.name):
                frames += 1
                if frames == _CONVINCING_FRAMES and not videos and not folders:
                    break
    return videos, folders, frames


def _walk(folder: str, name: str, ancestors: frozenset[str]) -> Iterator[str]:
    videos, folders, frames = _contents(folder)
    if not videos and not folders:
        if frames:
            yield name
        return
    for x, y in DIRECTION_FOLDERS:
        if x in folders and y in folders and _contents(os.path.join(folder, x))[2]:
            yield name
            return
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    found = [os.path.join(name, video) for video in videos]
    for child in folders:
        found += _walk(os.path.join(folder, child), os.path.join(name, child), ancestors | {real})
    yield from found or [name] * bool(frames)


def _flow_tree(root: str) -> str | None:
    """`u` if the root holds just the two trees `u/<video>` and `v/<video>`."""
    videos, folders, _ = _contents(root)
    for x, y in DIRECTION_FOLDERS:
        if not videos and sorted(folders) == [x, y] and not _contents(os.path.join(root, x))[2]:
            return x
    return None


def search(root: str, *, flow_only: bool = False) -> Catalogue:
    """Every video and frame folder under `root`, in sorted order, labelled by class folders."""
    tree = _flow_tree(root) if flow_only else None
    root = os.path.join(root, tree) if tree else root
    names = sorted(_walk(root, "", frozenset()), key=lambda name: name.split(os.sep))
    if not names:
        raise ValueError(
            f"no clips were found under {root}: it should hold videos (.mp4, .avi, .mkv, .webm, "
            "...) or folders of numbered frames (img_00001.jpg, ...)"
        )
    if names == [""]:
        return Catalogue(PathList(os.path.dirname(root), [os.path.basename(root)]))

    catalogue = Catalogue(PathList(root, names))
    owners = [name.partition(os.sep)[0] for name in names if os.sep in name]
    if len(owners) == len(names):
        # An empty class still takes its number, so that splits of a data set agree.
        empty = (name for name in _contents(root)[1] if not os.listdir(os.path.join(root, name)))
        catalogue.classes = sorted({*owners, *empty})
        numbers = {name: number for number, name in enumerate(catalogue.classes)}
        catalogue.labels = np.array([numbers[owner] for owner in owners], np.int64)
    elif len(set(owners)) > 1:
        stray = next(name for name in names if os.sep not in name)
        warnings.warn(
            f"the clips under {root} get no labels, because {stray!r} lies outside the class "
            "folders; move it into one, or give labels=",
            LoaderWarning,
            stacklevel=4,
        )
    return catalogue
