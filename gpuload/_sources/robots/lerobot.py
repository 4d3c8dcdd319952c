"""`LeRobot`: a sample for each timestep of a robot's episodes."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuload._base import checks
from gpuload._base.errors import warn_user
from gpuload._base.extras import require
from gpuload._formats.tables.columns import Numbers as NumberColumn
from gpuload._io.paths import PathList, SharesArrays
from gpuload._io.remote import volume_for
from gpuload._plan.fields import PixelField, Value
from gpuload._plan.frame_plan import FramePlan, Origin, Sampling
from gpuload._plan.frames import Flags, Numbers
from gpuload._plan.text import text_value
from gpuload._sources.places import absolute
from gpuload._sources.request import ClipRequest, SampleContext, SampleRequest
from gpuload._sources.robots import arguments
from gpuload._sources.robots.cameras import AtTimes, open_images, open_video
from gpuload._sources.robots.meta import Meta
from gpuload._sources.robots.timesteps import read_timesteps
from gpuload._sources.source import Source

_RENAMED = {"index": "dataset_index", "valid": "dataset_valid"}  # The loader has its own.
_NOT_CLAMPED = np.zeros(1, bool)


class LeRobot(SharesArrays, Source):
    """A LeRobot data set of version 2.1 or 3.0, with the keys and values of `LeRobotDataset`.

    Each camera is a pixel field. LeRobot's own `index` arrives as `dataset_index`.

    Args:
        root: The folder or URL that holds `meta` and `data`.
        cameras: The video and image features to load; by default all but depth maps.
        episodes: The numbers of the episodes to take; by default all.
        delta_timestamps: For some features, the seconds from each timestep at which to take them.
            Those gain a time axis, and `<key>_is_pad` marks what lies outside the episode.
        storage_options: For the storage library, such as `{"endpoint": ...}`.
        tolerance_s: How far a frame, or one of `delta_timestamps`, may be from a timestep.
        square_pixels: Apply a video's pixel aspect tag, as for `Clips`. `LeRobotDataset` does not.

    >>> import json, os, pyarrow, pyarrow.parquet
    >>> os.mkdir("meta")
    >>> info = {"codebase_version": "v2.1", "fps": 10, "features": {}, "data_path": "0.parquet"}
    >>> for name, record in {
    ...     "info.json": info,
    ...     "episodes.jsonl": {"episode_index": 0, "length": 2},
    ...     "tasks.jsonl": {"task_index": 0, "task": "wave"},
    ... }.items():
    ...     print(json.dumps(record), file=(file := open(f"meta/{name}", "w")))
    ...     file.close()
    >>> steps = {"timestamp": [0, 0.1], "episode_index": [0, 0], "task_index": [0, 0]}
    >>> pyarrow.parquet.write_table(pyarrow.table(steps | {"action": [1.0, 2.0]}), "0.parquet")
    >>> robot = gpuload.LeRobot(".", delta_timestamps={"action": [0, 0.1]})
    >>> [batch] = gpuload.Loader(robot, batch_size=2)
    >>> batch["action"].tolist(), batch["action_is_pad"].tolist(), batch["task"]
    ([[1.0, 2.0], [2.0, 2.0]], [[False, False], [False, True]], ['wave', 'wave'])
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        cameras: Sequence[str] | None = None,
        episodes: Iterable[int] | None = None,
        delta_timestamps: Mapping[str, Sequence[float]] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        tolerance_s: float = 1e-4,
        square_pixels: bool = True,
    ) -> None:
        if not isinstance(root, str | os.PathLike):
            raise TypeError(f"root must be a folder or a URL, not {root!r:.80}")
        self._tolerance_s = checks.positive("tolerance_s", tolerance_s)
        self._square_pixels = checks.flag("square_pixels", square_pixels)
        require("pyarrow")
        self._volume = volume = volume_for([root := absolute(root)], storage_options)
        meta = Meta(volume.admit(root).rstrip("/"), volume)
        features, self._fps = meta.info.features, meta.info.fps
        names = arguments.chosen_cameras(cameras, features)
        if cameras is None and (depth := [k for k, f in features.items() if f.is_depth]):
            warn_user(
                f"the depth maps {depth} are left out, since pixels have 8 bits here; name the "
                "other cameras in cameras= to do so without this warning"
            )
        videos = [name for name in names if features[name].dtype == "video"]
        chosen = arguments.chosen_episodes(episodes, meta.episodes(videos), meta.is_legacy)
        images = [name for name in names if name not in videos]
        self._steps = read_timesteps(meta, volume, chosen, images)
        self._columns = {k: column for k, column in self._steps.columns.items() if k != "task"}
        self._offsets = arguments.offsets(
            delta_timestamps, [*self._columns, *names], self._fps, self._tolerance_s
        )
        self._tasks = meta.tasks()
        used = np.unique(self._numbers("task_index", slice(None))).tolist()
        if unknown := set(used) - set(self._tasks):
            raise ValueError(
                f"{meta.root} has steps of task {min(unknown)}, which meta/ does not list; "
                "download both again"
            )

        grey = [name for name in images if 1 in features[name].shape[::2]]
        self._fields = [PixelField(name, "rgb", 1 if name in grey else 3) for name in names]
        self._episodes = np.array([episode.number for episode in chosen])
        self._starts = np.cumsum([0, *(episode.length for episode in chosen)])
        self._tables = PathList(meta.root, [episode.table for episode in chosen])
        self._videos = {
            name: (
                PathList(meta.root, [episode.videos[name][0] for episode in chosen]),
                np.array([episode.videos[name][1] for episode in chosen], np.float64),
            )
            for name in videos
        }

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __repr__(self) -> str:
        size = f"{len(self)} timesteps of {len(self._episodes)} episodes"
        return f"<LeRobot: {size}, with {len(self._fields)} cameras>"

    @property
    def fps(self) -> float:
        """Timesteps a second."""
        return self._fps

    @property
    def cameras(self) -> list[str]:
        """The pixel fields."""
        return [field.name for field in self._fields]

    @property
    def episodes(self) -> dict[int, range]:
        """The samples of each episode, by its number."""
        edges = self._starts.tolist()
        return dict(zip(self._episodes.tolist(), map(range, edges, edges[1:]), strict=False))

    def _episode_of(self, index: int) -> int:
        return int(self._starts.searchsorted(index, side="right")) - 1

    def _name(self, index: int) -> str:
        return self._tables[self._episode_of(index)]

    def _fingerprint(self) -> str:
        numbers = np.concatenate([self._episodes, self._starts]).astype("<i8")
        return "LeRobot:" + hashlib.sha256(numbers.tobytes()).hexdigest()[:16]

    def _pixel_fields(self) -> Sequence[PixelField]:
        return self._fields

    def _numbers(self, title: str, rows: Any) -> Any:
        return self._columns[title][rows]

    def _describe(self, index: int, context: SampleContext) -> SampleRequest:
        episode = self._episode_of(index)
        first, stop = self._starts[episode : episode + 2].tolist()
        entries: list[Value | ClipRequest] = []
        around: dict[str, tuple[Numbers, Flags]] = {}
        for key, offsets in self._offsets.items():
            rows = np.minimum(np.maximum(wanted := index + offsets, first), stop - 1)
            around[key] = rows, rows != wanted
            entries.append(Value(f"{_RENAMED.get(key, key)}_is_pad", around[key][1], "array"))
        for field in self._fields:
            rows, clamped = around.get(field.name) or (np.array([index]), _NOT_CLAMPED)
            entries.append(self._camera(field, episode, rows, clamped))
        for key, column in self._columns.items():
            name = _RENAMED.get(key, key)
            if isinstance(column, NumberColumn):
                array = self._numbers(key, around[key][0]) if key in around else column[index]
                entries.append(Value(name, array, "array" if array.ndim else "small"))
            elif key in around:
                entries.append(text_value(name, [column[row] for row in around[key][0].tolist()]))
            else:
                entries.append(text_value(name, column[index]))
        return [
            *entries,
            text_value("task", self._tasks[self._numbers("task_index", index).item()]),
        ]

    def _camera(
        self, field: PixelField, episode: int, rows: Numbers, clamped: Flags
    ) -> ClipRequest:
        name, seconds = field.name, self._numbers("timestamp", rows).astype(np.float64)
        frames: Sampling | FramePlan
        if name in self._videos:
            paths, starts = self._videos[name]
            where = paths[episode]
            media = partial(open_video, self._volume, where, self._square_pixels)
            frames = Sampling(AtTimes(starts[episode] + seconds, clamped, self._tolerance_s), 1, 1)
        else:
            where, table = name, self._volume.blob(self._tables[episode])
            distinct, places = np.unique(rows, return_inverse=True)
            pieces = self._steps.pieces[name][distinct]
            pin = self._steps.pins[self._tables.name(episode)]
            media = partial(open_images, table, pin, pieces, field.channels == 1)
            origin = Origin(AtTimes(seconds, clamped, self._tolerance_s), 0, len(distinct), None)
            shown = rows[None] - self._starts[episode]
            frames = FramePlan(shown, {"rgb": places[None, :, None]}, origin)
        still = name not in self._offsets
        return ClipRequest((field,), {"rgb": media}, frames, still=still, where=where, fixed=True)
