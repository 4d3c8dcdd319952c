"""The size and length of each clip, as its table states them or as its file shows them."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import LoaderError
from gpuload._formats.tables.columns import Numbers
from gpuload._plan.frame_plan import Origin
from gpuload._plan.frames import Dense, Sampler, Segments
from gpuload._sources import extents
from gpuload._sources.annotations.roles import title_key
from gpuload._sources.clips import Clips
from gpuload._sources.files.storage import LooseFiles

# A row for each clip: width, height, frames and seconds, with NaN for what is not known.
Measures = NDArray[np.float64]

_TITLES = {
    "width": "width videowidth framewidth",
    "height": "height videoheight frameheight",
    "frames": "numframes nframes framecount totalframes nbframes frames frame",
    "seconds": "duration seconds durationsec durationseconds",
    "fps": "fps framerate",
}
_TOLERANCE_S = 0.0011  # as for `padded`


def unknown(count: int) -> Measures:
    return np.full((count, 4), np.nan)


def lengths(measures: Measures, sampler: Sampler) -> NDArray[np.float64]:
    """The most frames that the sampler could take without padding."""
    frames, seconds = measures[:, 2], measures[:, 3]
    if not isinstance(sampler, Dense):
        assert isinstance(sampler, Segments)
        return frames
    if sampler.fps is None:
        return np.ceil(frames / sampler.stride)
    rate = sampler.fps / sampler.stride
    # A duration with no count beside it may be the container's, which outlasts the last frame.
    cautious = np.floor((seconds + _TOLERANCE_S) * rate)
    exact = np.ceil((seconds - _TOLERANCE_S) * rate)
    return np.where(frames == 1, 1, np.maximum(np.where(np.isnan(frames), cautious, exact), 1))


def are_known(measures: Measures, sampler: Sampler) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(measures[:, 0] + measures[:, 1] + lengths(measures, sampler)))


def stated(clips: Clips) -> Measures:
    """A table does not know what a pack or the length of the flow has made of a clip."""
    catalogue, table = clips._catalogue, None
    if isinstance(clips._storage, LooseFiles) and "flow" not in clips._modalities:
        with suppress(LoaderError):  # it has changed, or has stayed in another process
            table = None if catalogue.rows is None else catalogue.rows.whole_table()
    if table is None or catalogue.rows is None:
        return unknown(len(clips))
    keys, rows = list(map(title_key, table.titles)), np.asarray(catalogue.rows.positions)

    def column(name: str) -> NDArray[np.float64]:
        for place in (keys.index(key) for key in _TITLES[name].split() if key in keys):
            found = table.column(place, is_text=False)
            if isinstance(found, Numbers) and found._values.ndim == 1:
                values = found._values[rows].astype(np.float64)
                return np.where((values > 0) & np.isfinite(values), values, np.nan)
        return np.full(len(rows), np.nan)

    width, height, frames, seconds, fps = map(column, _TITLES)
    fps = np.where(np.isnan(fps), frames / seconds, fps)
    seconds = np.where(np.isnan(frames / fps), seconds, frames / fps)
    if catalogue.spans is not None:
        # Whether the other columns describe the video or the span cannot be told.
        start, stop = catalogue.spans.T
        extent = np.where(np.isfinite(stop), stop - start, np.nan)
        whole = (start == 0) & np.isinf(stop)
        if catalogue.spans_in_seconds:
            inner = np.floor((extent + _TOLERANCE_S) * fps)
            within = inner, np.where(np.isnan(fps), extent, inner / fps)
        else:
            within = extent, extent / fps
        frames, seconds = np.where(whole, (frames, seconds), within)
    return np.stack([width, height, frames, seconds], axis=1)


def unrounded(measures: Measures) -> tuple[Measures, Measures]:
    """Give the least and the most that a stated duration may stand for, where no count backs it."""
    seconds, error = measures[:, 3], np.zeros_like(measures)
    for step in (0.001, 0.01, 0.1, 1.0):
        is_round = np.isclose(seconds / step, np.round(seconds / step), rtol=1e-6, atol=0)
        error[is_round & np.isnan(measures[:, 2]), 3] = step
    return measures - error / 2, measures + error  # It may have been cut off, and not rounded.


def _measures(width: Any, height: Any, frames: Any, first_to_last_s: Any) -> Measures:
    """The last frame lasts as long as the others."""
    seconds = first_to_last_s * frames / np.maximum(frames - 1, 1)
    return np.stack([width, height, frames, seconds], axis=-1).reshape(-1, 4)


def scanned(clips: Clips, indices: NDArray[np.intp], timeout_s: float) -> Measures:
    found = extents.scan(clips, indices.tolist(), by_header=True, timeout_s=timeout_s)
    measures = _measures(found.width, found.height, found.frames, found.seconds)
    measures[(found.frames == 0) | (found.width == 0)] = np.nan
    return measures


def of_plan(size: tuple[int, int], origin: Origin) -> Measures:
    """From the size of a clip's frames, and what they were chosen among."""
    _, start, stop, times = origin[:4]
    return _measures(
        *size, stop - start, np.nan if times is None else times[stop - 1] - times[start]
    )
