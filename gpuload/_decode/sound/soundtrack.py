"""The sound under the frames of a clip, placed by the timestamps that the two streams share."""

import math
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._base.extras import library
from gpuload._decode.sound.resampling import Wave, mono, resampled
from gpuload._decode.video.demux import open_container
from gpuload._decode.video.tracks import shown_track
from gpuload._io.blob import Blob

# Decoding starts this long before a span, since a decoder's first frames lack their history.
_RUN_UP_S = 0.25
# Frames further apart than this are reached by seeking.
_WORTH_SEEKING_S = 0.5
# Timestamps are rounded, so sound is taken to be unbroken unless they are further off than this.
_JITTER_S = 0.01
# These index only their pictures, so a seek by the sound would read the file from its start.
_INDEXED_BY_VIDEO = ("matroska", "flv")
# Sound may be stored somewhat before the pictures that it goes with.
_SEEK_MARGINS_S = (0, 2, 16)


@dataclass(frozen=True)
class Soundtrack:
    """`window` samples at `rate`, from the moment at which each frame is first shown."""

    rate: int
    window: int

    def __post_init__(self) -> None:
        library("soxr")

    def read(
        self, blob: Blob, times: NDArray[np.float64] | None, numbers: NDArray[Any]
    ) -> NDArray[np.float32]:
        """(clips, 1, frames, window) for the frames `numbers`, (clips, frames)."""
        if times is None:
            raise BadData("a folder of frames has no sound; give the videos, or leave out 'audio'")
        try:
            with closing(_Stream(blob)) as stream:
                seconds = times[numbers] + stream.lost_start(times)
                starts, places = np.unique(np.rint(seconds * self.rate), return_inverse=True)
                windows = list(self._windows(stream, starts.astype(np.int64)))
        except av.FFmpegError as error:
            raise BadData(f"its sound cannot be decoded ({error.strerror})") from None
        return np.array(windows)[places.reshape(numbers.shape)[:, None]]

    def _windows(self, stream: "_Stream", starts: NDArray[np.int64]) -> Iterator[Wave]:
        gaps = np.diff(starts) > self.window + _WORTH_SEEKING_S * self.rate
        for run in np.split(starts, np.flatnonzero(gaps) + 1):
            first, last = int(run[0]), int(run[-1]) + self.window
            wave = resampled(stream.read, stream.rate, self.rate, first, last)
            yield from (wave[start : start + self.window] for start in run - first)


class _Stream:
    """The first sound stream of a video. Sample 0 is at time 0 of the container."""

    def __init__(self, blob: Blob) -> None:
        self._open = partial(open_container, blob)
        self._container = self._open()
        self._fresh = True
        streams = self._container.streams.audio
        self.rate: int = streams[0].rate if streams and streams[0].codec_context else 0
        if not self.rate:
            self.close()
            raise BadData(
                "it has no sound that can be decoded; leave it out, or give the loader "
                "on_error='skip'"
            )
        self._format = self._container.format.name.partition(",")[0]
        self._video = shown_track(self._container, self._open).index

    def close(self) -> None:
        self._container.close()

    def lost_start(self, times: NDArray[np.float64]) -> float:
        """Frames whose own timestamps are unusable are timed from 0, not from the video's start."""
        video = self._container.streams[self._video]
        if times[0] or self._format == "avi":
            return 0.0
        return max(float((video.start_time or 0) * video.time_base), 0.0)

    def read(self, start: int, stop: int) -> Wave:
        """Samples [start, stop), with silence wherever the stream has none."""
        stream = self._container.streams.audio[0]
        begins = float((stream.start_time or 0) * stream.time_base)
        run_up = start - round(_RUN_UP_S * self.rate)
        if run_up / self.rate > begins + self._stated_duration(stream) + _SEEK_MARGINS_S[1]:
            return np.zeros(stop - start, np.float32)
        by_video = self._format in _INDEXED_BY_VIDEO
        guide = self._container.streams[self._video] if by_video else stream
        for margin in _SEEK_MARGINS_S:
            if (seconds := run_up / self.rate - margin) <= begins:
                break
            self._fresh = False
            with suppress(av.FFmpegError, _TooLate):
                self._container.seek(int(seconds / guide.time_base), stream=guide)
                return self._gather(start, stop, (run_up + start) // 2)
        if not self._fresh:
            self.close()
            self._container = self._open()
        self._fresh = False
        return self._gather(start, stop, None)

    def _stated_duration(self, stream: Any) -> float:
        """In seconds, where the container records it. Others only estimate."""
        if self._format == "mov" and stream.duration and stream.frames >= len(stream.index_entries):
            return float(stream.duration * stream.time_base)
        clock = re.fullmatch(r"(\d+):(\d\d):(\d\d\.\d+)", stream.metadata.get("DURATION", ""))
        if self._format == "matroska" and clock:
            return int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3]) or math.inf
        return math.inf

    def _gather(self, start: int, stop: int, latest: int | None) -> Wave:
        """From where the container stands, which after a seek must be no later than `latest`."""
        wave, position = np.zeros(stop - start, np.float32), None
        for frame in self._frames(start):
            if frame.sample_rate != self.rate:
                raise BadData("the sample rate of its sound changes; encode it again")
            stamp = None if frame.time is None else round(frame.time * self.rate)
            if position is None:
                if latest is not None and (stamp is None or stamp > latest):
                    raise _TooLate
                position = stamp or 0
            elif stamp is not None and abs(stamp - position) > _JITTER_S * self.rate:
                position = stamp
            first, last = max(position, start), min(position + frame.samples, stop)
            if first < last:
                wave[first - start : last - start] = _wave(frame)[
                    first - position : last - position
                ]
            position += frame.samples
            if position >= stop:
                break
        if position is None and latest is not None:
            raise _TooLate
        return wave

    def _frames(self, start: int) -> Iterator[Any]:
        """Packets long before `start` are passed over, and damage in the run-up does no harm."""
        stream = self._container.streams.audio[0]
        unit = float(stream.time_base) * self.rate
        for packet in self._container.demux(stream):
            timed = packet.pts is not None and packet.duration
            early = start - (packet.pts + packet.duration) * unit if timed else 0
            if early > 2 * _RUN_UP_S * self.rate:
                continue
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                if early <= 0:
                    raise


class _TooLate(Exception):
    """A seek went past what is wanted."""


def _wave(frame: Any) -> Wave:
    samples = frame.to_ndarray()
    if not frame.format.is_planar:
        samples = samples.reshape(frame.samples, -1).T
    wave = mono(samples.astype(np.float32, copy=False))
    if samples.dtype.kind == "f":
        return wave
    full_scale = np.float32(2 ** (8 * samples.itemsize - 1))
    return wave / full_scale - np.float32(samples.dtype.kind == "u")
