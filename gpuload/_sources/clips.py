"""`Clips`: RGB, optical flow and sound from videos and frame folders."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base import checks
from gpuload._base.errors import BadData
from gpuload._decode.sound.resampling import checked_rate
from gpuload._decode.sound.soundtrack import Soundtrack
from gpuload._native import MAX_SIDE
from gpuload._plan.frames import FrameChoice, Segments, as_sampler
from gpuload._sources import finding
from gpuload._sources.annotations.missing import POLICIES, settle_missing
from gpuload._sources.catalogue import label_table
from gpuload._sources.files.flow import check_pairing
from gpuload._sources.files.storage import Footage, LooseFiles, Storage
from gpuload._sources.pack.storage import packed_files
from gpuload._sources.source import Source
from gpuload._worker.sample import Sample, Track

Path = str | os.PathLike[str]
_MODALITIES = ("rgb", "flow", "audio")
_EIGHT_SEGMENTS = Segments(8)


class Clips(Source):
    """Clips from videos and folders of frames. No file is opened until a sample needs it.

    Args:
        source: A folder to search, whose class folders give labels in sorted order; a pack; or
            a list of paths, each a video file or a folder of frames.
        annotations: A list of the clips to take from the source, with their labels or spans: text,
            CSV, TSV or JSON, or the folder of HMDB51's or UCF101's split files.
        classes: The list's class map, if it does not lie beside it: a file, the names in order, or
            how many classes there are.
        columns: What the list's columns mean, if that cannot be told: roles in order, such as
            `("path", "count", "label")`, or by title, such as `{"label": "verb_class"}`.
        split: The part to take from a list that holds several, such as "train" or "test1".
        missing: For listed clips that are not there: "warn" keeps them as bad samples, "drop"
            leaves them out, and "raise" refuses the list.
        labels: One label for each clip, in place of the class folders' or the list's.
        modalities: Any of "rgb", "flow" and "audio".
        frames: A sampler, a list of frame numbers (negative counts from the end), or a function
            `(count, rng) -> frame numbers` of constant length.
        flow_root: A tree of flow beside the clips' own; by default flow lies with the RGB frames.
        flow_stack: Flow frames stacked at each chosen frame, which gives twice as many channels.
        flow_step: RGB frames for each flow frame.
        flow_bound: The displacement, in pixels, that a flow value of 1 stands for.
        audio_rate: The sample rate of "audio", in hertz.
        audio_window: Samples of sound for each chosen frame, from its timestamp on.
        decode_short_side: Decode each JPEG at the smallest of 1/2, 1/4 and 1/8 whose short side is
            at least this. That changes pixels; boxes stay in the file's own pixels.

    >>> import os
    >>> from PIL import Image
    >>> os.makedirs("data/jump/clip")
    >>> for number in range(20):
    ...     Image.new("RGB", (64, 48)).save(f"data/jump/clip/{number}.jpg")
    >>> clips = gpuload.Clips("data", frames=gpuload.Segments(4))
    >>> [batch] = gpuload.Loader(clips)
    >>> batch["rgb"].shape, clips.classes[int(batch["label"][0])]
    ((1, 3, 4, 48, 64), 'jump')
    """

    def __init__(
        self,
        source: Path | Iterable[Path],
        *,
        annotations: Path | None = None,
        classes: Path | Sequence[str] | Mapping[str, int] | int | None = None,
        columns: Sequence[str | None] | Mapping[str, str | Sequence[str] | None] | None = None,
        split: str | None = None,
        missing: str = "warn",
        labels: Any = None,
        modalities: Sequence[str] = ("rgb",),
        frames: FrameChoice = _EIGHT_SEGMENTS,
        flow_root: Path | None = None,
        flow_stack: int = 5,
        flow_step: int = 1,
        flow_bound: float = 20.0,
        audio_rate: int = 16_000,
        audio_window: int = 640,
        decode_short_side: int | None = None,
    ) -> None:
        self._modalities = _checked_modalities(modalities)
        self._pixels = tuple(name for name in self._modalities if name != "audio")
        sound = checked_rate("audio_rate", audio_rate), checks.whole("audio_window", audio_window)
        self._soundtrack = Soundtrack(*sound) if "audio" in self._modalities else None
        self._sampler = as_sampler(frames)
        self._flow_stack = checks.whole("flow_stack", flow_stack)
        self._flow_step = checks.whole("flow_step", flow_step)
        flow_bound = checks.positive("flow_bound", flow_bound)
        short_side = 0
        if decode_short_side is not None:
            short_side = checks.whole("decode_short_side", decode_short_side, most=MAX_SIDE)
        if flow_root is not None:
            flow_root = finding.existing("flow_root", flow_root)
        checks.one_of("missing", missing, POLICIES)
        reading = {"classes": classes, "columns": columns, "split": split}
        if annotations is not None:
            annotations = finding.existing("annotations", annotations)
        elif given := [name for name, value in reading.items() if value is not None]:
            raise ValueError(f"{given[0]}= describes an annotation list; give annotations= too")
        with_rgb = self._pixels != ("flow",)
        wanted = [name for name in self._pixels if name == "rgb" or flow_root is None]

        found, absent, pack = finding.find_clips(
            source, annotations, reading, wanted, flow_only=not with_rgb, check=missing != "warn"
        )
        if pack and self._soundtrack:
            raise ValueError("a pack serves no sound; give the videos, or leave out 'audio'")
        if labels is not None:
            found.labels, found.classes = label_table(labels, len(found.paths))
        self._catalogue, self._missing = settle_missing(found, absent, missing)
        loose = LooseFiles(self._catalogue.paths, flow_root, flow_bound, with_rgb, short_side)
        self._storage: Storage = loose if pack is None else packed_files(pack, wanted, loose)

    def __len__(self) -> int:
        return len(self._catalogue.paths)

    def __repr__(self) -> str:
        modalities = " and ".join(self._modalities)
        return f"<Clips: {len(self)} clips of {modalities} in {len(self.classes)} classes>"

    @property
    def paths(self) -> Sequence[str]:
        """The video or folder of each clip."""
        return self._catalogue.paths

    @property
    def classes(self) -> list[str]:
        """The name of each label, where the names are known."""
        return self._catalogue.classes

    @property
    def labels(self) -> NDArray[Any] | None:
        """The label of each clip."""
        return self._catalogue.labels

    @property
    def missing(self) -> Sequence[str]:
        """The clips that are listed but not there, whether they were kept or dropped."""
        return self._missing

    def _name(self, index: int) -> str:
        return self.paths[index]

    def _fingerprint(self) -> str:
        return self._catalogue.fingerprint()

    def _pixel_channels(self) -> Mapping[str, int]:
        return {name: 3 if name == "rgb" else 2 * self._flow_stack for name in self._pixels}

    def _open(self, modality: str, index: int, resources: ExitStack) -> Footage:
        return (self._storage.rgb if modality == "rgb" else self._storage.flow)(index, resources)

    def _load(self, index: int, sample: Sample) -> None:
        with ExitStack() as resources:
            media = {
                name: sample.cached(index, name, partial(self._open, name, index, resources))
                for name in self._pixels
            } or {"rgb": self._open("rgb", index, resources)}  # sound alone needs its timestamps
            rgb, flow = media.get("rgb"), media.get("flow")
            sample.warnings += [footage.warning for footage in media.values() if footage.warning]

            times = rgb.times if rgb else None
            start, stop = self._span(index, self._usable_frames(rgb, flow), rgb)
            times = None if times is None else times[start:stop]
            numbers = start + self._sampler._choose(stop - start, times, sample.rng, sample.random)

            if self._soundtrack and rgb:
                self._soundtrack.add(sample, self.paths[index], rgb.times, numbers)
            if self._pixels:
                sample.add_tracks(self._tracks(rgb, flow, numbers), numbers)
            elif sample.recipe.with_params:
                sample.add("frames", numbers if len(numbers) > 1 else numbers[0], "small")
        if (label := self._catalogue.label(index)) is not None:
            sample.add_label(label)

    def _tracks(
        self, rgb: Footage | None, flow: Footage | None, numbers: NDArray[np.int64]
    ) -> list[Track]:
        tracks = [Track("rgb", rgb.frames, numbers[..., None])] if rgb else []
        if flow:
            stacks = self._stacks(numbers // self._flow_step if rgb else numbers, flow)
            tracks.append(Track("flow", flow.frames, stacks, channels=1))
        return tracks

    def _usable_frames(self, rgb: Footage | None, flow: Footage | None) -> int:
        if flow is None:
            assert rgb is not None
            return len(rgb.numbers)
        stacks = max(len(flow.numbers) - self._flow_stack + 1, 1)
        if rgb is None:
            return stacks
        check_pairing(rgb.numbers, flow.numbers, self._flow_stack, self._flow_step)
        return min(len(rgb.numbers), stacks * self._flow_step)

    def _stacks(self, starts: NDArray[np.int64], flow: Footage) -> NDArray[np.int64]:
        """x0, y0, x1, y1, ... from each start. A short video repeats its last flow frame."""
        pairs = np.minimum(starts[..., None] + np.arange(self._flow_stack), len(flow.numbers) - 1)
        return (2 * pairs[..., None] + np.arange(2)).reshape(*starts.shape, -1)

    def _span(self, index: int, usable: int, rgb: Footage | None) -> tuple[int, int]:
        """The frames [start, stop) that this sample covers."""
        if self._catalogue.spans is None:
            return 0, usable
        start, stop = self._catalogue.spans[index].tolist()
        if self._catalogue.spans_in_seconds:
            if rgb is None or rgb.times is None:
                raise BadData("its span is in seconds, and frame files have no timestamps")
            seconds = rgb.times - rgb.times[0]
            start, stop = np.searchsorted(seconds, [start - 1e-4, stop - 1e-4]).tolist()
        elif rgb is None:
            start, stop = start // self._flow_step, stop / self._flow_step
        # A span may begin in the last frames, which have no whole flow stack.
        if start >= (len(rgb.numbers) if rgb else usable + self._flow_stack - 1):
            raise BadData(f"its span starts at frame {start:.0f}, past the end")
        first = min(int(start), usable - 1)
        return first, max(math.ceil(min(stop, usable)), first + 1)


def _checked_modalities(modalities: Any) -> tuple[str, ...]:
    chosen = checks.some_of("modalities", modalities, _MODALITIES)
    if chosen == ("flow", "audio"):
        raise ValueError("flow has no timestamps to place the sound by; add 'rgb' to modalities")
    return chosen
