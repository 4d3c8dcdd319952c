"""What the loader needs of a data set, and the wrappers that change one."""

import abc
import dataclasses
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gpuload._base.errors import BadData, SampleError, describe, in_plain_text
from gpuload._base.generators import global_generators
from gpuload._order.ordering import Ordering
from gpuload._order.orders import Order
from gpuload._plan.fields import PixelField
from gpuload._plan.frame_plan import Sampling
from gpuload._plan.mixing import Mixing
from gpuload._plan.windows import EveryWindow
from gpuload._sample.request import ClipRequest, SampleContext, SampleRequest
from gpuload._sources.items.clip import Item, scenes_in
from gpuload._sources.items.converting import as_item, entries_of, is_clip_list
from gpuload._sources.items.marks import with_marks_of
from gpuload._sources.items.values import owned

# A row for each sample: its width, its height, and the most frames that its sampler could take
# without padding. NaN stands for what is not known.
Shapes = NDArray[np.float64]
StatedShapes = Iterable[tuple[Shapes, Shapes]]  # the least and the most, a block of rows at a time


class Runs(Protocol):
    """Consecutive samples that cost far less if one worker loads them all, in order."""

    @property
    def usual_run(self) -> int:
        """The samples of a usual run."""

    def run_of(self, index: int) -> int:
        """Give the same number for all the samples of a run."""


@dataclass(frozen=True)
class OnItems:
    """A collate function that takes the items as they are, and leaves ragged fields padded."""

    function: Callable[[list[Any]], Mapping[str, Any]]

    def __call__(self, items: list[Any]) -> Mapping[str, Any]:
        return self.function(items)


@dataclass(frozen=True)
class Schema:
    """What a source knows of its samples without loading one."""

    pixels: tuple[PixelField, ...] | None = ()  # None if only the items tell
    has_files: bool = False  # whether its clips may lie in files, which can be cached
    clips: int = 1  # that a sample's sampler draws
    has_label: bool = False
    runs_user_code: bool = False  # so that its items are made only where a crash does no harm
    collate: Callable[[list[Any]], Mapping[str, Any]] | None = None  # unless the loader has one
    runs: Runs | None = None
    transforms: Any = ()  # unless the loader has any


def has_every_window(scene: ClipRequest) -> bool:
    return isinstance(scene.frames, Sampling) and isinstance(scene.frames.sampler, EveryWindow)


class Source(abc.ABC):
    """A data set, which gives an item for each sample: a dict of values and `Clip`s.

    It is made in the trainer, pickled once, and read in the workers.
    """

    def __init_subclass__(cls) -> None:
        """Keep its constructor's messages plain, since they may quote a name from the data."""
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = in_plain_text(cls.__init__)  # type: ignore[method-assign]

    @abc.abstractmethod
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Item:
        """Give a sample as a dict of its values and its `Clip`s, which are not decoded yet."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no sample {index} among {len(self):,}")
        index = operator.index(index) % len(self)
        try:
            # Inside a loader, a user's wrapper may call this, and seeds and epoch are its sample's.
            if isinstance(outer := global_generators.sample, SampleContext):
                item = self._item(index, replace(outer, progress=None, random=True, is_seeded=True))
            else:
                item = self._item(index, SampleContext(index=index, random=True, is_seeded=True))
        except (BadData, OSError) as error:
            raise SampleError(self._name(index), index, describe(error)) from None
        return {n: owned(v) for n, v in item.items()} if isinstance(item, dict) else item

    def map(self, function: Callable[[Item], Mapping[str, Any]]) -> "Source":
        """Make a source of `function(item)`, which runs in the workers before any decoding.

        Python's, NumPy's and torch's global generators are seeded for each sample.
        """
        if not callable(function):
            raise TypeError(f"map takes a function from item to item, not {function!r:.60}")
        return Mapped(self, function)

    @abc.abstractmethod
    def _item(self, index: int, context: SampleContext) -> Item:
        """Give one sample. It may read a record, but opens no media. It raises `BadData`."""

    @abc.abstractmethod
    def _name(self, index: int) -> str:
        """Give the file that an error about this sample should name."""

    @abc.abstractmethod
    def _fingerprint(self) -> str:
        """Tell data sets apart in a saved state. It must survive a move to another folder."""

    def _earlier_fingerprints(self) -> Iterable[str]:
        """Give what an earlier release called the same samples. This may read a list again."""
        return ()

    def _prefixes(self) -> Iterable[tuple[str, int]]:
        """Give each fingerprint that it may have had before data was added, with its length."""
        return ()

    def _origin(self, index: int) -> tuple[tuple[str, ...], Sequence[str]]:
        """Give the names that a sample's source has in the mixtures around it, and its classes."""
        return (), getattr(self, "classes", ())

    def _schema(self) -> Schema:
        return Schema()

    def _ordering(self, shuffle: bool) -> Ordering:
        """Give the order and the batcher that it has unless the loader is given others."""
        return Ordering(Order(len(self), shuffle))

    def _stated_shapes(self) -> StatedShapes:
        """Give the least and the most that each clip's shape can be, by what is known already."""
        return [(unknown := np.broadcast_to(np.nan, (len(self), 3)), unknown)]

    def _check_mixing(self, mixing: Mixing) -> None:  # noqa: B027
        """Raise `ValueError` if its samples are known not to mix."""

    def _request(self, index: int, context: SampleContext) -> SampleRequest:
        """Give one sample as the loading path takes it."""
        return entries_of(self._item(index, context), context, partial(self._name, index))

    def _scene(self, index: int, context: SampleContext) -> ClipRequest:
        """Give the scene that a sample is measured by: one to be cut into windows, or its first."""
        item = as_item("__getitem__", self._item(index, context))
        clips: Item = {name: clip for scene in scenes_in(item) for name, clip in scene.items()}
        clips |= {name: value for name, value in item.items() if is_clip_list(name, value)}
        scenes = [e for e in entries_of(clips, context) if isinstance(e, ClipRequest)]
        if not scenes:
            raise BadData("it has no clip to measure")
        return max(scenes, key=has_every_window)


class Wrapper(Source):
    """A source that is `_source` in all that it does not override."""

    _source: Source

    def __len__(self) -> int:
        return len(self._source)

    def _item(self, index: int, context: SampleContext) -> Item:
        return self._source._item(index, context)

    def _name(self, index: int) -> str:
        return self._source._name(index)

    def _fingerprint(self) -> str:
        return self._source._fingerprint()

    def _earlier_fingerprints(self) -> Iterable[str]:
        return self._source._earlier_fingerprints()

    def _prefixes(self) -> Iterable[tuple[str, int]]:
        is_same = self._fingerprint() == self._source._fingerprint()
        return self._source._prefixes() if is_same else ()

    def _schema(self) -> Schema:
        return self._source._schema()

    def _ordering(self, shuffle: bool) -> Ordering:
        return self._source._ordering(shuffle)

    def _stated_shapes(self) -> StatedShapes:
        return self._source._stated_shapes()

    def _check_mixing(self, mixing: Mixing) -> None:
        self._source._check_mixing(mixing)


class Mapped(Wrapper):
    """What `Source.map` gives. Its function may change any clip, so only the order is known."""

    def __init__(self, source: Source, function: Callable[[Item], Mapping[str, Any]]) -> None:
        self._source, self._function = source, function

    def __repr__(self) -> str:
        return f"{self._source!r}.map({getattr(self._function, '__name__', '...')})"

    def _item(self, index: int, context: SampleContext) -> Item:
        item = as_item("__getitem__", self._source._item(index, context))
        with context.user_code():
            result = self._function({name: owned(value) for name, value in item.items()})
        return with_marks_of(item, as_item("the function in map", result))

    def _schema(self) -> Schema:
        own = self._source._schema()
        unknown = Schema(None, has_files=True, runs_user_code=True)
        return dataclasses.replace(
            unknown, collate=own.collate, runs=own.runs, transforms=own.transforms
        )

    def _stated_shapes(self) -> StatedShapes:
        return Source._stated_shapes(self)

    def _check_mixing(self, mixing: Mixing) -> None:
        return
