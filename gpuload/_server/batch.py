"""One batch in the making: which rows are loaded, and what is done about those that fail."""

import itertools
import os
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from gpuload._channel.messages import MAX_MESSAGE_BYTES, BadSample, CopyFinished, Report, wire_text
from gpuload._devices.host_memory import HostMemory
from gpuload._order.epoch import Epoch, Position, RankStep
from gpuload._plan.layout import BatchShape, Field, Layout, layout_of
from gpuload._plan.mix_plan import MixPlan, plan_mix
from gpuload._plan.mixing import Mixing
from gpuload._server.tail import Misfit, Tail
from gpuload._sources.source import Source
from gpuload._worker.overflow import Overflow
from gpuload._worker.tasks import (
    Collated,
    Collation,
    Failed,
    Loaded,
    Measured,
    Outcome,
    Reply,
    Task,
)

_FILLER_ATTEMPTS = 32
_COLLATE_ATTEMPTS = 4  # two on the batch's own rows, and two on their fillers
_MOST_ROW_BYTES = MAX_MESSAGE_BYTES - (4 << 20)  # the rest of a message is for its report
_turns = itertools.count()


class Batch:
    """Each row is `waiting` for a worker, counted in `running`, `loaded`, or given up.

    A row that fails is tried once more, alone, before it counts as bad. Its buffer may be changed
    or released only while `running` is 0, since workers and the video engines write to it. If it
    `collates`, one more task follows when every row is loaded.
    """

    def __init__(
        self,
        source: Source,
        epoch: Epoch,
        offset: int,
        step: RankStep,
        skip_bad: bool,
        *,
        collates: bool,
    ) -> None:
        self.epoch = epoch
        self.position = Position(epoch.number, offset, epoch.legs)
        keys, self.full_rows, self.bucket = step
        self.keys = keys
        self.loaded: dict[int, Loaded] = {}
        self.rows: list[Loaded] = []  # once concluded, as they lie in the batch's arrays
        self.waiting = deque(range(len(keys)))
        self.running = 0
        self.alone: set[int] = set()  # rows under suspicion, which share no task
        self.for_software: set[int] = set()  # rows that the engines have given back
        self.turn = next(_turns)
        self.must_move = False  # it needs more size, or its rows have to move
        self.report = Report()
        self.buffer: Any = None  # the route's memory for it
        self.overflow: Overflow | None = None
        self._fields = b""  # once concluded
        self.tail: Tail | None = None  # once concluded, if it has one
        self.rank = 0
        self.mixing: Mixing | None = None
        self.mix: MixPlan | None = None
        self._collates = collates
        self._collated: Collated | None = None
        self._collate_failures = 0
        self._source = source
        self._skip_bad = skip_bad
        self._asked_for = list(keys)
        self._failed_once: set[int] = set()
        self._fillers = defaultdict[int, int](int)
        self._bad: dict[int, BadSample] = {}
        self._lost_rows: set[int] = set()
        self._outage: str | None = None
        self._places = epoch.places(keys)  # where each row lies in the batch's arrays

    @property
    def has_work(self) -> bool:
        return bool(self.waiting) and not self.must_move

    @property
    def is_settled(self) -> bool:
        """No row will be written any more."""
        return not self.running and not self.waiting and not self.awaits_collation

    @property
    def awaits_collation(self) -> bool:
        is_due = self._collates and self._collated is None and not self.running
        return is_due and len(self.loaded) == len(self.keys) and not self.must_move

    def take(self, most: int) -> list[int]:
        waiting, alone = self.waiting, self.alone
        rows = [waiting.popleft()]
        for _ in range(0 if rows[0] in alone else min(most - 1, len(waiting))):
            if waiting[0] in alone:
                break
            rows.append(waiting.popleft())
        self.running += len(rows)
        return rows

    def task(self, rows: list[int], on_gpu: bool, offered: bool) -> Task:
        return Task(
            self.epoch.seed,
            self.epoch.number,
            BatchShape(len(self.keys), self.bucket),
            [(self._places[row],) + self.keys[row] for row in rows],
            self.buffer and self.buffer.target,
            HostMemory.closed,
            on_gpu,
            self.position.offset / len(self.epoch),
            offered,
            self.overflow.handle if self.overflow else None,
        )

    def take_collation(self) -> Task:
        """Give the task that collates it, which ends in `finish_collation` or `lose_collation`."""
        self.running += 1
        rows = sorted(self.loaded, key=self._places.__getitem__)
        spans = [span for row in rows if (span := self.loaded[row].pickled)]
        collation = Collation(spans, self.position.offset, self.rank)
        return replace(self.task([], on_gpu=False, offered=False), collation=collation)

    def finish_collation(self, reply: Reply) -> None:
        """Keep the result. If there is none twice, nothing tells which row is to blame."""
        self.running -= 1
        for name, amount in reply.counters.items():
            self.count(name, amount)
        if not isinstance(failure := reply.collated, Failed):
            self._collated = failure
            return
        self._collate_failures += 1
        if self._collate_failures % 2:
            return
        self.loaded.clear()
        if self._collate_failures == _COLLATE_ATTEMPTS:
            self._bad.setdefault(0, self._named(0, failure.cause, failure.trace))
            self._lost_rows.add(0)
            return
        for row in reversed(range(len(self.keys))):
            self._give_up(row, failure)

    def lose_collation(self, cause: str | None) -> None:
        failure = Failed(f"its worker {cause} while its batch was collated")
        self.finish_collation(Reply([], {}, failure if cause else None))

    def name(self, row: int) -> str:
        return self._source._name(self.keys[row].sample)

    def count(self, name: str, amount: float) -> None:
        self.report.counters[name] = self.report.counters.get(name, 0) + amount

    def engines_finished(self, row: int, loaded: Loaded, decoded: bool, seconds: float) -> None:
        """Takes the engines' result for a row.

        A proof has software's planes too, and so stands whatever the engines made of it.
        """
        self.count("gpu_decode_s", seconds)
        if decoded or loaded.is_whole:
            self.finish({row: loaded if decoded else replace(loaded, jobs=[])})
        else:
            self.for_software.add(row)
            self.alone.add(row)
            self.lose([row], None)

    def finish(self, outcomes: Mapping[int, Outcome]) -> None:
        self.running -= len(outcomes)
        for row, outcome in outcomes.items():
            if isinstance(outcome, Loaded):
                self.loaded[row] = outcome
                if outcome.warnings:
                    self.report.warnings += outcome.warnings
            elif isinstance(outcome, Measured):
                self.must_move = True
                self.waiting.appendleft(row)
            elif outcome.by_store:
                self._outage = self._outage or outcome.cause
            else:
                self._fail(row, outcome)
        if self._outage:
            self.waiting.clear()

    def lose(self, rows: list[int], cause: str | None) -> None:
        """Takes back a dead worker's rows. Several are retried one by one, to find the culprit."""
        if cause and len(rows) == 1:
            self.finish({rows[0]: Failed(f"its worker {cause}")})
            return
        self.running -= len(rows)
        self.waiting.extendleft(reversed(rows))
        if cause:
            self.alone.update(rows)

    def start_over(self) -> None:
        """Puts every row back, to be written anew."""
        self.waiting.extend(sorted(self.loaded))
        self.loaded.clear()
        self.must_move = False

    def _fail(self, row: int, failure: Failed) -> None:
        self.alone.add(row)
        if row not in self._failed_once:
            self._failed_once.add(row)
            self.waiting.appendleft(row)
            return
        self._give_up(row, failure)

    def _give_up(self, row: int, failure: Failed) -> None:
        """Put a filler in the place of a bad row or, where none may be, lose the batch."""
        self._failed_once.discard(row)  # Its filler gets two tries too.
        asked_for = self._asked_for[row]
        bad = self._bad.setdefault(row, self._named(row, failure.cause, failure.trace))
        if asked_for.valid and not self._skip_bad:
            self._lost_rows.add(row)
        elif self._fillers[row] == min(_FILLER_ATTEMPTS, self.epoch.fillers):
            cause = f"{bad.cause}; and so are all {self._fillers[row]} samples tried in its place"
            self._bad[row] = BadSample(bad.index, bad.path, cause, bad.trace)
            self._lost_rows.add(row)
        else:
            self.keys[row] = self.epoch.filler(asked_for, self._fillers[row], self.bucket)
            self._fillers[row] += 1
            self.waiting.appendleft(row)
            before, self._places = self._places, self.epoch.places(self.keys)
            self.must_move |= before != self._places
        if self._lost_rows:
            # Only an earlier row could still change which error is reported.
            first = min(self._lost_rows)
            self.waiting = deque(row for row in self.waiting if row < first)

    def _named(self, row: int, cause: str, trace: str = "") -> BadSample:
        return BadSample(self.keys[row].sample, os.fsencode(self.name(row)), cause, trace)

    def conclude(self) -> Layout | BadSample | str:
        """Gives the layout of a settled batch, or the reason that there is no batch."""
        if self._outage:
            return self._outage
        if self._lost_rows:
            return self._bad[min(self._lost_rows)]
        fields = self.loaded[0].fields
        layout = layout_of(fields, len(self.keys))
        self.rows, hits, gpu_decoded, remote = list(self.loaded.values()), 0.0, 0, 0
        for row, place in enumerate(self._places):
            self.rows[place] = loaded = self.loaded[row]
            if loaded.fields != fields:
                odd = layout_of(loaded.fields, 1).fields
                other = wire_text(self.name(0))
                lists = {clips.name for each in (loaded, self.loaded[0]) for clips in each.clips}
                return self._named(row, _disagreement(odd, layout.fields, other, lists))
            hits += loaded.cache_hit
            gpu_decoded += 1 if loaded.jobs else 0
            remote += loaded.is_remote
        if layout.ragged or self._collated or any(row.clips for row in self.rows):
            try:
                self.tail = tail = Tail(layout, self.rows, self.overflow, self._collated)
            except Misfit as misfit:
                return self._named(self._places.index(misfit.args[0]), wire_text(misfit.args[1]))
            self.rows, fields, layout = tail.rows, tail.fields, tail.layout
        if (nbytes := sum([len(row.small) for row in self.rows])) > _MOST_ROW_BYTES:
            return self._named(
                max(self.loaded, key=lambda row: len(self.loaded[row].small)),
                f"the text and labels of its batch have {nbytes:,} bytes together, past the "
                f"limit of {_MOST_ROW_BYTES:,}; shorten them, or lower batch_size",
            )
        self.report.counters.update(cache_hits=hits, gpu_decoded=gpu_decoded, remote_samples=remote)
        for row in sorted(self._bad):
            if self._asked_for[row].valid:
                # Only an error shows its traceback, and thousands would not fit a message.
                self.report.skipped.append(replace(self._bad[row], trace=""))
        self._fields = fields
        if self.mixing:
            self._plan_mix(layout, self.mixing)
        return layout

    def message(self, slot: int, generation: int) -> CopyFinished:
        """Tell the trainer of a concluded batch, which now lies in `slot`."""
        rows, small = len(self.rows), b"".join([row.small for row in self.rows])
        return CopyFinished(slot, generation, self._fields, rows, small, self.position, self.report)

    def _plan_mix(self, layout: Layout, mixing: Mixing) -> None:
        """Draws the batch's mixing and mixes its labels. The route mixes the pixels."""
        rows = sorted(self.loaded, key=self._places.__getitem__)
        valid = [self.keys[row].valid for row in rows]
        rng = self.epoch.step_rng(self.position.offset, self.rank)
        self.mix = plan_mix(mixing, layout, self.loaded[0].strides, valid, rng)
        if self.tail and self._collated:
            self.tail.arrays["label"] = self.mix.labels(self.tail.arrays["label"])
            return
        smalls = self.mix.relabelled([row.small for row in self.rows], layout)
        self.rows = [replace(row, small=new) for row, new in zip(self.rows, smalls, strict=True)]


def _disagreement(
    ours: tuple[Field, ...], theirs: tuple[Field, ...], other: str, lists: set[str]
) -> str:
    if mixed := lists.intersection(field.name for field in (*ours, *theirs)):
        return (
            f"{min(mixed)!r} is an empty list or one of clips in only one of it and {other}; give "
            "both a list of clips, or have numbers padded with gpuload.Samples(..., ragged=)"
        )
    by_name = {field.name: field for field in theirs}
    if (names := sorted(field.name for field in ours)) != sorted(by_name):
        return (
            f"it has the fields {names}, but {other} has {sorted(by_name)}; give all samples the "
            "same fields, or keep their sources apart with Mixture(..., separate=True)"
        )
    mine, its = next((each, by_name[each.name]) for each in ours if each != by_name[each.name])
    fix = (
        "add a transform that fixes the size, such as Resize((224, 224)), CenterCrop(224) or "
        "RandomResizedCrop(224), and choose the same number of frames for every clip"
        if mine.kind == its.kind == "pixels"
        else "give it one size and type, or have it padded with gpuload.Samples(..., ragged=)"
    )
    return (
        f"its {mine.name!r} is {_form(mine)}, but that of {other} in the same batch is "
        f"{_form(its)}; {fix}"
    )


def _form(field: Field) -> str:
    if field.kind == "text":
        return "text or None"
    return (
        f"{field.dtype} {field.padding.resized(field.shape, -1) if field.padding else field.shape}"
    )
