"""Any object with `__len__` and `__getitem__`, as a source."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from gpuload._base import checks, dtypes
from gpuload._base.errors import BadData
from gpuload._base.generators import global_generators
from gpuload._plan import followers
from gpuload._plan.fields import PixelField, Value
from gpuload._plan.frame_plan import Sampling
from gpuload._plan.frames import FrameChoice, Segments, as_sampler
from gpuload._plan.text import boxed, text_value
from gpuload._sources.held_fields import Held, HeldFields
from gpuload._sources.held_followers import hides_follower, torchvision_role
from gpuload._sources.request import ClipRequest, SampleContext, SampleRequest
from gpuload._sources.source import Source


def as_source(source: Any) -> Source:
    return source if isinstance(source, Source) else Samples(source)


def collates(source: Source) -> TypeGuard["Samples"]:
    return isinstance(source, Samples) and source._collate is not None


def _to_numpy(value: Any) -> NDArray[Any]:
    """NumPy itself refuses a torch tensor that is bfloat16 or has a gradient."""
    try:
        return np.asarray(value)
    except (TypeError, RuntimeError):
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(value, torch.Tensor | list | tuple):
            raise
    if isinstance(value, list | tuple):
        return np.stack([_to_numpy(each) for each in value])
    if value.dtype != torch.bfloat16:
        return np.asarray(value.numpy(force=True))
    return np.asarray(value.view(torch.int16).numpy(force=True)).view(dtypes.BFLOAT16_BITS)


def _is_bfloat16(array: NDArray[Any]) -> bool:
    return dtypes.name_of(array.dtype) == "bfloat16"


def _widened(array: NDArray[Any]) -> NDArray[np.float32]:
    """bfloat16 as float32, of which it is the upper half. A message holds only NumPy's types."""
    return np.asarray(array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)


def as_array(name: str, value: Any) -> NDArray[Any]:
    """Python floats that fit and bfloat16 labels become float32; all else keeps its type."""
    try:
        array = _to_numpy(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadData(f"the field {name!r} cannot be read as an array: {error}") from None
    if dtypes.name_of(array.dtype) not in dtypes.ARRAY_DTYPES:
        raise BadData(f"the field {name!r} must hold numbers, not {value!r:.60}; leave it out")
    if array.dtype.kind == "f" and not hasattr(value, "dtype") and not dtypes.needs_64_bits(array):
        return array.astype(np.float32)
    if _is_bfloat16(array):
        return _widened(array) if name == "label" else array
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def as_value(name: str, value: Any) -> Value:
    array = np.asarray(value) if type(value) is np.int64 else as_array(name, value)
    if name == "label":
        return Value(
            name, array.astype(np.float32 if array.dtype.kind == "f" else np.int64), "label"
        )
    return Value(name, array, "array" if array.ndim or _is_bfloat16(array) else "small")


def _is_text(value: Any) -> bool:
    """A string, a dict, or a list that starts with one. Other lists are arrays."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "U"
    if isinstance(value, list | tuple):
        return bool(value) and _is_text(value[0])
    return isinstance(value, str | dict)


def _as_entry(name: str, value: Any) -> Value:
    return text_value(name, value) if _is_text(value) else as_value(name, value)


def _ragged(name: str, value: Any) -> list[Value]:
    array = as_array(name, value)
    if not array.ndim:
        raise BadData(f"the field {name!r} has no axis to pad; take it out of ragged=")
    array = _widened(array) if _is_bfloat16(array) else array
    # An empty list has no type of its own, and most often stands for no classes.
    is_bare = not array.size and not hasattr(value, "dtype")
    return followers.ragged(name, array.astype(np.int64) if is_bare else array, 0)


def _undecoded(dataset: Any, video: str) -> Any:
    """A Hugging Face data set would otherwise give a decoder of its own."""
    if hasattr(dataset, "cast_column") and getattr(dataset.features.get(video), "decode", False):
        return dataset.cast_column(video, replace(dataset.features[video], decode=False))
    return dataset


class Fetched(NamedTuple):
    """What `__getitem__` gave, less what is `held`, and the generator that seeded it."""

    item: Any
    held: Held
    rng: np.random.Generator


class Samples(Source):
    """Any object with `__len__` and `__getitem__`, such as a torch `Dataset`.

    Python's, NumPy's and torch's global generators are seeded for each sample.

    Args:
        dataset: Its items are dicts of arrays, numbers and text, or tuples of them.
        names: The field for each position of a tuple; None leaves one out.
        pixels: The field that the transforms act on: uint8 (T, H, W, C), (H, W, C) or (H, W), a
            Pillow image, an encoded image, or a list of images. Several names are several cameras.
        channels: The channels of `pixels`, 3 or 1; or a tuple with that number for each.
        collate: A function from a batch's list of items, without their pixels, to a dict of
            arrays. It runs in a worker, and the loader's `timeout` then covers a whole batch.
        video: In place of `pixels`, the field that holds a video file's bytes, its path, or Hugging
            Face's `{"bytes", "path"}`. It arrives decoded, under the same name.
        frames: The frames to take of `video`, as for `Clips`. By default `Segments(8)`.
        square_pixels: Apply the pixel aspect tag of `video`, as for `Clips`. Masks, boxes and
            points are given in stored pixels either way.
        masks: Fields of whole numbers, (H, W) or (T, H, W), that follow the picture's geometry.
            With several pixel fields, a dict from each to the one that it follows.
        boxes: Likewise, fields (K, 4) of x1, y1, x2, y2. They arrive in output pixels, padded to
            the batch's largest K, with `<name>_length`. torchvision's `Mask`, `BoundingBoxes` and
            `KeyPoints` follow without being named.
        ragged: Other fields to pad in that way along their first axis, such as each box's class.

    >>> pairs = [(np.zeros((48, 64, 3), np.uint8), 7)]
    >>> [batch] = gpuload.Loader(gpuload.Samples(pairs, names=("image", "label"), pixels="image"))
    >>> batch["image"].shape, batch["label"].tolist()
    ((1, 3, 48, 64), [7])
    """

    _beside_pixels = False  # of other parts, in a `Joined`

    def __init__(
        self,
        dataset: Any,
        *,
        names: Sequence[str | None] | None = None,
        pixels: str | Sequence[str] | None = None,
        channels: int | Sequence[int] = 3,
        collate: Callable[[list[Any]], Mapping[str, Any]] | None = None,
        video: str | None = None,
        frames: FrameChoice | None = None,
        square_pixels: bool = True,
        masks: Sequence[str] | Mapping[str, str] = (),
        boxes: Sequence[str] | Mapping[str, str] = (),
        ragged: Sequence[str] = (),
    ) -> None:
        if isinstance(dataset, str | bytes) or not (
            hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        ):
            raise TypeError(
                "source must be gpuload.Clips(...), or an object with __len__ and a __getitem__ "
                f"that returns a dict of arrays and numbers; not {dataset!r:.80}"
            )
        if names is not None and (
            not isinstance(names, tuple | list)
            or not all(isinstance(name, str | None) for name in names)
        ):
            raise TypeError(f"names must be a tuple such as ('image', 'label'), not {names!r:.60}")
        if video is None and frames is not None:
            raise ValueError("frames= chooses the frames of a video; name its field with video=")
        if video is not None and (pixels is not None or channels != 3):
            raise ValueError("video= takes the place of pixels= and channels=; leave those out")
        self._argument, pixels = ("pixels", pixels) if video is None else ("video", video)
        self._fields = _checked_fields(self._argument, pixels, channels)
        self._held = HeldFields(self._argument, self._fields, masks, boxes, ragged)
        for name, argument in self._held.arguments.items():
            if names is not None and name not in names:
                raise ValueError(f"{argument} must be one of the names {names}, not {name!r}")
        if collate is not None and not callable(collate):
            raise TypeError(f"collate must be a function of a list of items, not {collate!r:.60}")
        self._dataset = dataset if video is None else _undecoded(dataset, video)
        sampler = as_sampler(Segments(8) if frames is None else frames)
        self._frames = None if video is None else Sampling(sampler, flow_stack=1, flow_step=1)
        self._square_pixels = checks.flag("square_pixels", square_pixels)
        self._length = len(dataset)
        self._names = names
        self._collate = collate

    def __len__(self) -> int:
        return self._length

    def _name(self, index: int) -> str:
        return f"{type(self._dataset).__name__}[{index}]"

    def _fingerprint(self) -> str:
        return f"{type(self._dataset).__name__}:{len(self)}"

    def _pixel_fields(self) -> Sequence[PixelField]:
        return self._fields

    def _describe(self, index: int, context: SampleContext) -> SampleRequest:
        fetched = self._fetch(index, context.rng)
        held = self._held_entries(fetched.held)
        rest = fetched.item if fetched.held else _as_fields("__getitem__", fetched.item)
        for name, value in rest.items() if self._beside_pixels else ():
            if torchvision_role(value) or hides_follower(value):
                raise BadData(
                    f"its {name!r} cannot follow the picture of another part; give both in one "
                    "Samples, or make it a plain array"
                )
        return [*held, *starmap(_as_entry, rest.items())]

    def _held_entries(self, held: Held) -> list[ClipRequest | Value]:
        clips = self._held.clips(held, self._frames, self._square_pixels)
        entries: list[ClipRequest | Value] = [*clips]
        for name in self._held.ragged:
            entries += _ragged(name, held[name])
        return entries

    def _fetch(self, index: int, rng: np.random.Generator) -> Fetched:
        global_generators.seed(rng)
        item = self._dataset[index]
        if self._names is not None:
            if not isinstance(item, tuple | list) or len(item) != len(self._names):
                raise BadData(f"names= needs tuples of {len(self._names)}, not {item!r:.60}")
            item = {name: v for name, v in zip(self._names, item, strict=True) if name is not None}
        if not self._held.arguments:
            return Fetched(item, {}, rng)
        item = dict(_as_fields("__getitem__", item))
        return Fetched(item, self._held.take(item), rng)

    def _collated(self, batch: list[Fetched]) -> dict[str, NDArray[Any]]:
        assert self._collate is not None
        fields = _as_fields("it", self._collate([fetched.item for fetched in batch]))
        global_generators.forget()
        return {
            name: boxed(value) if _is_text(value) else as_array(name, value)
            for name, value in fields.items()
        }

    def _describe_collated(
        self, fetched: Fetched, fields: Mapping[str, Any], index: int, context: SampleContext
    ) -> SampleRequest:
        context.generator = fetched.rng
        held = self._held_entries(fetched.held)
        return [*held, *(Value(name, array, "batch") for name, array in fields.items())]


def _checked_fields(argument: str, pixels: Any, channels: Any) -> list[PixelField]:
    names = () if pixels is None else pixels
    if argument == "video" or not isinstance(names, tuple | list):
        names = (pixels,)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        several = ", or a tuple of different names" * (argument == "pixels")
        raise ValueError(f"{argument} must be the name of a field{several}, not {pixels!r}")
    counts = channels if isinstance(channels, tuple | list) else [channels] * max(len(names), 1)
    if len(counts) != max(len(names), 1):
        raise ValueError(f"channels must be one number, or one for each of {names}, not {channels}")
    for count in counts:
        if checks.whole("channels", count) not in (1, 3):
            raise ValueError(f"channels must be 3 or 1, not {count}")
    return [PixelField(name, "rgb", int(n)) for name, n in zip(names, counts, strict=False)]


def _as_fields(function: str, result: Any) -> Mapping[str, Any]:
    if not isinstance(result, Mapping) or not all(isinstance(name, str) for name in result):
        tuples = function == "__getitem__" and isinstance(result, tuple | list)
        raise BadData(
            f"{function} must return a dict from names to arrays and numbers, not {result!r:.60}"
            + "; name the positions with gpuload.Samples(dataset, names=(...))" * tuples
        )
    return result
