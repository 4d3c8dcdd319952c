"""How much each source of a mixture has given, at any position of its stream.

A turn is one sample or, if the sources are kept separate, one step. A saved state holds a `Ledger`,
and a stream that goes on from one is counted from there, so its weights and sources may be others.
"""

import hashlib
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated

from msgspec import Meta, Struct

from gpuload._order.epoch import Sharding
from gpuload._order.turns import Turns

Count = Annotated[int, Meta(ge=-(2**62), le=2**62)]

_ALL_SHARES = 2**40


class Account(Struct, frozen=True):
    """One source in a saved state. Its counts are of samples, over all passes."""

    fingerprint: str
    place: Count  # among the sources, since JSON may be written with its keys sorted
    given: Count
    opened: Count  # when the epoch began
    began: Count  # at turn 0
    until: Count | None  # when the epoch will end, unless there are weights
    share: Count
    unit: Count  # the samples of a turn


class Ledger(Struct, frozen=True):
    """A mixture's part of a saved state. If it is regrouped, `offset` is at an end of the epoch."""

    shuffle: bool
    epoch: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    offset: Annotated[int, Meta(ge=0, le=2**62)]
    finished: bool
    turn: Count
    sources: dict[str, Account]


class BlendMember(Struct, frozen=True):
    """`rows` is its batch size, if sources are separate. `inner` is its own weighted mixture."""

    name: str
    fingerprint: str
    size: int
    weight: float = 1.0
    rows: int = 1
    inner: "Blend | None" = None


@dataclass(frozen=True)
class Plan:
    """One epoch. Its `length` counts positions, `stride` to a turn, from turn `first` to `last`."""

    turns: Turns
    units: list[int]
    began: list[int]
    until: list[int] | None
    opened: list[int]
    first: int
    last: int
    stride: int
    length: int

    def given(self, turn: int) -> list[int]:
        """Count the samples that each source has given before this turn."""
        counts = zip(self.began, self.units, self.turns.counts(turn), strict=True)
        given = [began + unit * count for began, unit, count in counts]
        return given if self.until is None else list(map(min, given, self.until))


class Blend(Struct, frozen=True):
    """All that a mixture's order depends on. With no `length` it is a concatenation."""

    members: tuple[BlendMember, ...]
    length: int | None
    separate: bool
    shuffle: bool
    regrouped: bool = False  # into buckets or by tokens, so that its steps depend on the `seed`
    seed: int = 0
    origin: Ledger | None = None

    def plan(self, epoch: int, sharding: Sharding) -> Plan:
        origin = self.origin or Ledger(self.shuffle, 0, 0, False, 0, {})
        stride = sharding.world_size if self.separate else 1
        units = [member.rows * stride for member in self.members]
        if self.length is None:
            return self._whole_passes(epoch, origin, units, stride, sharding.drop_last)
        drops = sharding.drop_last and not (self.separate or self.regrouped)
        return self._by_weight(epoch, origin, units, stride, sharding.step if drops else stride)

    def _saved(self, origin: Ledger) -> list[Account]:
        """Give each member's account. A new one has given nothing."""
        new = Account("", 0, 0, 0, 0, None, 0, 0)
        return [origin.sources.get(member.name, new) for member in self.members]

    def _goes_on(self, origin: Ledger, shares: list[int], units: list[int]) -> bool:
        """Tell whether these are the turns that were saved, and so are not to be counted anew."""
        names = [member.name for member in self.members]
        saved = {each.place: (name, each.share, each.unit) for name, each in origin.sources.items()}
        return saved == dict(enumerate(zip(names, shares, units, strict=True)))

    def _by_weight(
        self, epoch: int, origin: Ledger, units: list[int], stride: int, step: int
    ) -> Plan:
        """Plans an epoch in which each source has the share of its weight.

        An epoch takes whole multiples of `step`. What is left over begins the next.
        """
        assert self.length is not None
        saved, total = self._saved(origin), sum(Fraction(each.weight) for each in self.members)
        rates = [Fraction(m.weight) / total / u for m, u in zip(self.members, units, strict=True)]
        turns_a_sample = sum(rates)
        shares = [round(rate / turns_a_sample * _ALL_SHARES) for rate in rates]
        length = math.ceil(self.length * turns_a_sample) * stride
        goes_on = self._goes_on(origin, shares, units)
        began = [each.began if goes_on else each.given for each in saved]
        turns, turn = Turns(tuple(shares)), origin.turn if goes_on else 0

        rest = 0 if origin.finished else -(-max(length - origin.offset, 0) // stride) * stride
        done = origin.offset // step * step if origin.finished else origin.offset
        first, last = turn - done // stride, turn + rest // step * step // stride
        if epoch == origin.epoch:
            opened, length = [each.opened for each in saved], origin.offset + rest
        else:
            each_epoch, later = length // step * step // stride, epoch - origin.epoch
            first = last + (later - 1) * each_epoch if later > 0 else first + later * each_epoch
            last, counts = first + each_epoch, turns.counts(first)
            opened = [b + u * count for b, u, count in zip(began, units, counts, strict=True)]
        return Plan(turns, units, began, None, opened, first, last, stride, length)

    def _whole_passes(
        self, epoch: int, origin: Ledger, units: list[int], stride: int, drop_last: bool
    ) -> Plan:
        """Plans an epoch as one pass over each source.

        The epoch of the `origin` finishes the passes that were begun.
        """
        saved, sizes = self._saved(origin), [member.size for member in self.members]
        until = [_end_of_pass(*each, origin.finished) for each in zip(saved, sizes, strict=True)]
        until = [end + (epoch - origin.epoch) * n for end, n in zip(until, sizes, strict=True)]

        def shares_from(began: list[int]) -> list[int]:
            return [
                Sharding(unit, drop_last).steps(end - start)
                for start, end, unit in zip(began, until, units, strict=True)
            ]

        began = opened = [end - size for end, size in zip(until, sizes, strict=True)]
        turn = offset = 0
        if epoch == origin.epoch:
            offset, opened = origin.offset, [each.opened for each in saved]
            if self._goes_on(origin, shares_from([each.began for each in saved]), units):
                began, turn = [each.began for each in saved], origin.turn
            elif any(shares_from([each.given for each in saved])):
                began = [each.given for each in saved]
            else:
                turn = sum(shares_from(began))
        turns = Turns(tuple(shares_from(began)), spread=self.shuffle)
        first, last = turn - offset // stride, sum(turns.shares)
        length = offset + (last - turn) * stride
        return Plan(turns, units, began, until, opened, first, last, stride, length)

    def name(self, plan: Plan) -> str:
        """Name an epoch's order, for ranks to compare."""
        digest = hashlib.sha256(repr(plan).encode()).hexdigest()[:16]
        return f"{'shuffled' if self.shuffle else 'sequential'}:mixture:{digest}"

    def ledger(self, epoch: int, offset: int, finished: bool, sharding: Sharding) -> Ledger:
        """Give what a state at this position holds."""
        plan = self.plan(epoch, sharding)
        offset = plan.length if finished else 0 if self.regrouped else offset
        turn = plan.last if finished else plan.first + offset // plan.stride
        given = plan.until if finished and plan.until else plan.given(turn)
        sources = {
            member.name: Account(
                member.fingerprint,
                n,
                given[n],
                plan.opened[n],
                plan.began[n],
                None if plan.until is None else plan.until[n],
                plan.turns.shares[n],
                plan.units[n],
            )
            for n, member in enumerate(self.members)
        }
        return Ledger(self.shuffle, epoch, offset, finished, turn, sources)

    def agrees_with(self, other: "Blend", epoch: int, sharding: Sharding) -> bool:
        """Tell whether the two give the same stream from this epoch on."""
        return (self.seed == other.seed or not self.regrouped) and all(
            self.plan(number, sharding) == other.plan(number, sharding)
            for number in (epoch, epoch + 1)
        )


def _end_of_pass(saved: Account, size: int, finished: bool) -> int:
    """Give a source's count at the end of the saved epoch, in a concatenation."""
    if saved.until is not None:
        return saved.until
    return saved.given + (-saved.given % size or (0 if finished else size))
