"""Where a clip's masks lie: a folder of numbered PNGs in a tree like that of the clips."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base import reporting
from gpuload._base.errors import BadData
from gpuload._decode.masks import read_mask
from gpuload._formats.tables.rows import spread
from gpuload._io.paths import PathList
from gpuload._io.volume import Volume
from gpuload._plan.followers import Follower
from gpuload._plan.frame_plan import MediaInfo
from gpuload._plan.frames import Numbers
from gpuload._sources.files.flow import names_in_tree
from gpuload._sources.files.frame_names import Series, list_folder

_PROBES = 32


class MaskTree:
    def __init__(self, root: str, paths: PathList, volume: Volume) -> None:
        self._root, self._paths, self._volume = root, paths, volume
        probes = [self._folders(index) for index in spread(range(len(paths)), _PROBES)]
        if probes and not any(volume.is_folder(each) for folders in probes for each in folders):
            raise FileNotFoundError(
                f"mask_root has no folder for the clips, starting with {probes[0][0]:.1000}; give "
                "the folder that holds one for each clip, such as DAVIS/Annotations/480p"
            )

    def follower(self, index: int) -> Follower:
        read, prefetch = partial(self._read, index), partial(self._prefetch, index)
        return Follower("mask", "mask", read, prefetch=prefetch)

    def _folders(self, index: int) -> list[str]:
        names = names_in_tree(self._paths[index], self._paths.name(index))
        return [os.path.join(self._root, name) for name in names]

    def _series(self, index: int) -> Series:
        folders = self._folders(index)
        for folder in filter(self._volume.is_folder, folders):
            for series in list_folder(folder, self._volume).pictures:
                if series.path(0).lower().endswith(".png"):
                    return series
        raise BadData(f"no masks were found in {folders[0]}: it should hold 00000.png and so on")

    def _prefetch(self, index: int, shown: Numbers) -> None:
        with suppress(BadData, IndexError):
            blobs = list(map(self._series(index).blob, np.unique(shown).tolist()))
            blobs[0].prefetch(blobs)

    def _read(self, index: int, shown: Numbers, info: MediaInfo) -> NDArray[Any]:
        series = self._series(index)
        _check_pairing(series, info.numbers)
        distinct, places = np.unique(shown, return_inverse=True)
        blobs = list(map(series.blob, distinct.tolist()))
        masks: list[NDArray[Any]] = []
        for file, blob in zip(blobs[0].read_together(blobs), blobs, strict=True):
            masks.append(read_mask(file, blob.name))
            if masks[-1].shape != masks[0].shape:
                raise BadData(f"the masks {blobs[0].name} and {blob.name} differ in size")
            reporting.beat()
        return np.stack(masks)[places.reshape(shown.shape)]


def _check_pairing(masks: Series, frames: Sequence[int]) -> None:
    """The n-th mask is the n-th frame's, so a gap on one side alone would shift all after it."""
    if len(masks) != len(frames):
        raise BadData(
            f"it has {len(frames)} frames, but {masks.folder} has {len(masks)} masks; each frame "
            "needs one"
        )
    own = masks.from_first()
    if not isinstance(own, range) or not isinstance(frames, range):
        steps = [np.diff(list(numbers)) for numbers in (own, frames)]
        if (steps[0] != steps[1]).any() and any((each != each[0]).any() for each in steps):
            raise BadData(f"its frames and the masks in {masks.folder} have different gaps")
