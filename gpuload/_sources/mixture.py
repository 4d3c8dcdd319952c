"""`Mixture`: several sources as one."""

import dataclasses
import hashlib
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from gpuload._base import checks
from gpuload._order.blend import Blend, BlendMember
from gpuload._order.blended import Blended, blend_of, is_proportioned
from gpuload._order.ordering import AsOrdered, Batcher, Ordering
from gpuload._order.orders import Order
from gpuload._plan.mixing import Mixing
from gpuload._sample.request import ClipRequest, SampleContext
from gpuload._sources.items.clip import Item
from gpuload._sources.items.values import SourcePlace
from gpuload._sources.members import check_classes, joint_collate, joint_transforms, tagged
from gpuload._sources.samples import as_source
from gpuload._sources.source import Runs, Schema, Source, StatedShapes


class Mixture(Source):
    """Named sources as one. `index` counts through them in turn, and `source` says which it is.

    A saved state resumes with other weights, or with sources added or taken away.

    Args:
        sources: A dict from names to sources or data sets, each with its own sampler of frames.
        weights: Each name's share of the samples, in every stretch of the stream. No sample repeats
            before its source is used up. Without weights, an epoch has every sample once.
        length: With weights, the samples of an epoch; by default as many as the sources have.
        separate: Take each step from one source, the same on all ranks. Their fields and shapes
            may then differ, and the loader's `batch_size` may be a dict by name.

    >>> sources = {"large": gpuload.Synthetic(100), "small": gpuload.Synthetic(2)}
    >>> mixture = gpuload.Mixture(sources, {"large": 3, "small": 1})
    >>> batch = gpuload.Loader(mixture, batch_size=8).batch(0)
    >>> batch["source"].tolist(), batch["index"].tolist()
    ([0, 0, 1, 0, 0, 0, 1, 0], [0, 1, 100, 2, 3, 4, 101, 5])
    """

    def __init__(
        self,
        sources: Mapping[str, Any],
        weights: Mapping[str, float] | None = None,
        *,
        length: int | None = None,
        separate: bool = False,
    ) -> None:
        if not (isinstance(sources, Mapping) and all(isinstance(name, str) for name in sources)):
            raise TypeError(
                f"sources must be a dict from names to sources, such as {{'a': a, 'b': b}}, not "
                f"{sources!r:.60}"
            )
        if not sources:
            raise ValueError("sources is empty; give at least one")
        if weights is None and length is not None:
            raise ValueError("without weights an epoch has every sample once; leave out length")
        self._names, self._members = list(sources), list(map(as_source, sources.values()))
        self._starts = list(accumulate(map(len, self._members), initial=0))
        self._weights = None if weights is None else _checked_weights(weights, self._names)
        length = None if length is None else checks.whole("length", length, most=2**50)
        self._length = None if weights is None else length or len(self)
        self._separate = checks.flag("separate", separate)
        for name, member in zip(self._names, self._members, strict=True):
            self._check_member(name, member)
        schemas = {n: m._schema() for n, m in zip(self._names, self._members, strict=True)}
        check_classes(dict(zip(self._names, self._members, strict=True)))
        self._collate = joint_collate(schemas, self._separate)
        self._transforms = joint_transforms(schemas)
        self._places = list(map(SourcePlace, range(len(self._names))))

    def _check_member(self, name: str, member: Source) -> None:
        if not len(member):
            raise ValueError(f"the source {name!r} has no samples; leave it out")
        own = member._ordering(False)
        blend = blend_of(own)
        if blend and (blend.separate or (blend.length and self._weights is None)):
            raise ValueError(
                f"the mixture {name!r} would lose its {'steps' if blend.separate else 'weights'} "
                "here; give its sources to this one" + ("" if blend.separate else ", with weights")
            )
        if type(own.batcher) is not Batcher or own.row_order is not None:
            raise ValueError(
                f"the source {name!r} arranges its own batches, but a mixture must say which "
                "sample comes when; make it without bucket=, sort= or group=, and use the loader's "
                "batch_sampler= to group by length"
            )

    def __repr__(self) -> str:
        return f"<Mixture: {len(self):,} samples of {', '.join(map(repr, self._names))}>"

    def __len__(self) -> int:
        return self._starts[-1]

    def _located(self, index: int) -> tuple[int, int]:
        """Give a sample's source, and its index there."""
        place = bisect_right(self._starts, index) - 1
        return place, index - self._starts[place]

    def _item(self, index: int, context: SampleContext) -> Item:
        place, index = self._located(index)
        item = self._members[place]._item(index, context)
        return tagged(item, self._places[place], collates=self._collate is not None)

    def _name(self, index: int) -> str:
        place, index = self._located(index)
        return self._members[place]._name(index)

    def _origin(self, index: int) -> tuple[tuple[str, ...], Sequence[str]]:
        place, index = self._located(index)
        names, classes = self._members[place]._origin(index)
        return (self._names[place], *names), classes

    def _scene(self, index: int, context: SampleContext) -> ClipRequest:
        place, index = self._located(index)
        return self._members[place]._scene(index, context)

    def _fingerprint(self) -> str:
        members = [member._fingerprint() for member in self._members]
        terms = ascii((self._names, members, self._weights, self._separate))
        return f"Mixture:{hashlib.sha256(terms.encode()).hexdigest()[:16]}"

    def _schema(self) -> Schema:
        schemas = [member._schema() for member in self._members]
        pixels = {schema.pixels for schema in schemas}
        runs = [schema.runs for schema in schemas]
        return Schema(
            pixels.pop() if len(pixels) == 1 else None,
            has_files=any(schema.has_files for schema in schemas),
            clips=max((schema.clips for schema in schemas if schema.has_label), default=1),
            has_label=any(schema.has_label for schema in schemas),
            runs_user_code=any(schema.runs_user_code for schema in schemas),
            collate=self._collate,
            transforms=self._transforms,
            runs=_MemberRuns(runs, self._located)
            if any(each is not None for each in runs)
            else None,
        )

    def _ordering(self, shuffle: bool) -> Ordering:
        members, weights = [], self._weights or [1.0] * len(self._names)
        for name, member, weight in zip(self._names, self._members, weights, strict=True):
            own = member._ordering(shuffle)
            inner = blend_of(own) if is_proportioned(own) else None
            members.append(
                BlendMember(name, member._fingerprint(), len(member), weight, inner=inner)
            )
        blend = Blend(tuple(members), self._length, self._separate, shuffle)
        batcher = AsOrdered() if self._separate else Batcher()
        return Blended(Order(len(self), shuffle), batcher, blend=blend)

    def _stated_shapes(self) -> StatedShapes:
        return (block for member in self._members for block in member._stated_shapes())

    def _check_mixing(self, mixing: Mixing) -> None:
        for member in self._members:
            member._check_mixing(mixing)


def _checked_weights(weights: Any, names: list[str]) -> list[float]:
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must be a dict with a number for each of {names}")
    if weights.keys() != set(names):
        raise ValueError(f"weights must have a number for each of {names}, not {list(weights)}")
    checked = [checks.real(f"the weight of {name!r}", weights[name], least=0) for name in names]
    if not any(checked):
        raise ValueError("all weights are 0; make at least one larger")
    return checked


@dataclasses.dataclass(frozen=True)
class _MemberRuns:
    """The runs of the members that have any. Each other sample is a run of its own."""

    runs: Sequence[Runs | None]
    located: Callable[[int], tuple[int, int]]

    @property
    def usual_run(self) -> int:
        return max(each.usual_run for each in self.runs if each is not None)

    def run_of(self, index: int) -> int:
        place, own = self.located(index)
        return index if (runs := self.runs[place]) is None else index - own + runs.run_of(own)
