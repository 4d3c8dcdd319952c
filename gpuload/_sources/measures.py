"""The size and length of each clip, as its table states them or as its file shows them."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData, LoaderError
from gpuload._decode.decoder import Decoder
from gpuload._decode.video.index_by_header import index_by_header
from gpuload._decode.video.software import Video
from gpuload._formats.tables.columns import Numbers
from gpuload._io.blob import WHOLE_BYTES
from gpuload._plan.fields import PixelRole
from gpuload._plan.frame_plan import Origin
from gpuload._plan.frames import Dense, Sampler, Segments, frame_rate
from gpuload._sources.annotations.roles import title_key
from gpuload._sources.clips import Clips
from gpuload._sources.files.storage import LooseFiles
from gpuload._sources.files.video_names import is_video_name
from gpuload._sources.pack.index import INDEX_NAME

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
            table = None if catalogue.rows is None else catalogue.rows.read()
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


def of_plan(size: tuple[int, int], origin: Origin | None) -> tuple[float, ...]:
    """From the size of a clip's frames, and what they were chosen among."""
    assert origin is not None
    seconds = math.nan
    if origin.times is not None:
        times = origin.times[origin.start : origin.stop]
        seconds = float(times[-1] - times[0]) + 1 / frame_rate(times)
    return *size, origin.stop - origin.start, seconds


def _by_header(clips: Clips, index: int) -> Decoder | None:
    """An MP4's header lists its frames, so its pictures need not be read."""
    path = clips.paths[index]
    if not (isinstance(clips._storage, LooseFiles) and is_video_name(path)):
        return None
    with suppress(OSError, BadData):  # The ordinary way knows more, and says what is wrong.
        blob = clips._volume.blob(path)
        is_read_whole = blob.is_remote and blob.size <= WHOLE_BYTES
        if not is_read_whole and (header := index_by_header(blob)):
            video = Video(blob, header)
            if clips._square_pixels:
                video.make_pixels_square()
            return video
    return None


def measured(clips: Clips, indices: Sequence[int]) -> Measures:
    """`indices` are clips of one file. Only a decoded frame is sure of its size and rotation."""
    measures, rng = unknown(len(indices)), np.random.default_rng(0)
    with suppress(BadData), ExitStack() as opened:
        decoders: dict[PixelRole, Decoder] = {}
        for field in clips._pixel_fields():
            quick = _by_header(clips, indices[0]) if field.role == "rgb" else None
            decoders[field.role] = opened.enter_context(
                quick or clips._open(field.role, indices[0])
            )
        leading = next(iter(decoders.values()))
        size = leading.shown(leading.select([0])).size
        infos = {role: decoder.info for role, decoder in decoders.items()}
        for row, index in enumerate(indices):
            frames = clips._sampling._replace(sampler=Segments(1), **_span(clips, index))
            with suppress(BadData):
                measures[row] = of_plan(size, frames.choose(infos, rng, False).origin)
    return measures


def _span(clips: Clips, index: int) -> dict[str, Any]:
    spans, in_seconds = clips._catalogue.spans, clips._catalogue.spans_in_seconds
    return {} if spans is None else {"span": spans[index].tolist(), "span_in_seconds": in_seconds}


def identity(clips: Clips, index: int) -> str | None:
    """Text that changes when the clip's measures may. None if its file is not there."""
    path, volume, sampling = clips.paths[index], clips._volume, clips._sampling
    try:
        if not isinstance(clips._storage, LooseFiles):
            pack = os.path.join(clips._catalogue.paths.root, INDEX_NAME)
            version = volume.blob(pack).identity()
        else:
            is_folder = volume.is_folder(path)
            version = str(volume.version(path)) if is_folder else volume.blob(path).identity()
    except (OSError, BadData):
        if "rgb" in clips._modalities:
            return None
        version = ""  # flow alone lies elsewhere
    flow = "flow" in clips._modalities and (
        clips._modalities,
        sampling.flow_stack,
        sampling.flow_step,
    )
    return f"{path}:{version}:{_span(clips, index)}:{clips._square_pixels}:{flow}:{av.__version__}"
