"""Iterating over epochs of batches: what `Loader` and a connection to a server share."""

import abc
import time
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Protocol, Self

import msgspec

from gpuload._base.errors import LoaderError
from gpuload._channel import messages as m
from gpuload._channel.reader import Delivery, Received
from gpuload._client.agreement import Agreement
from gpuload._client.cursor import (
    Cursor,
    StateError,
    fit_position,
    grown_position,
    read_legs,
    read_state,
    resumed_blend,
)
from gpuload._client.placement import Placement
from gpuload._client.stats import Stats, sample_error
from gpuload._order.blend import Blend, Ledger
from gpuload._order.epoch import Position, Sharding
from gpuload._order.in_runs import IN_RUNS
from gpuload._plan.layout import Field

BatchDict = dict[str, Any]

_SEED_THE_ORDER = (
    "batch_sampler or order must give the same answer every time, so draw from "
    "np.random.default_rng(epoch)"
)


class Supplier(Protocol):
    def take(self, then: tuple[int, Position] | None = None, /) -> object:
        """Let go of the batch that waits. `then` has the seed and position of the next."""


class BaseLoader(abc.ABC):
    """For one thread at a time. The position lives here, and each `_fetch` names the one that it
    needs, so a loader process can be replaced at any moment."""

    # Training frameworks call `loader.sampler.set_epoch`, and then look for a batch sampler.
    batch_sampler = None

    def __init__(
        self,
        seed: int,
        source_identity: str,
        *,
        copy: bool,
        max_skipped: float,
        world_size: int | None = None,
    ) -> None:
        self._agreement = Agreement(world_size)
        self._source_identity = source_identity
        self._cursor = Cursor(seed)
        self._stats = Stats(max_skipped)
        self._copy = copy
        self._closed = False
        self._order_used: dict[int, tuple[int, str]] = {}  # for the last batch, by its epoch
        self._fields: tuple[Field, ...] = ()  # of the latest batch
        self._epochs: dict[tuple[int, Sharding], tuple[int, str]] = {}

    @abc.abstractmethod
    def _placement(self) -> Placement: ...

    @abc.abstractmethod
    def _sharding(self) -> Sharding: ...

    @abc.abstractmethod
    def _describe(self, epoch: int, sharding: Sharding) -> tuple[int, str]:
        """Gives the number of samples in an epoch over all ranks, and the name of its ordering."""

    @abc.abstractmethod
    def _fetch(self, at: Position) -> tuple[Supplier, Delivery | m.BatchFailed]:
        """Give the batch at `at`, and the supplier in which it waits to be taken."""

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def _counts_batches(self) -> bool:
        """Tell whether steps differ in size, so that a position counts batches and not samples."""

    @abc.abstractmethod
    def _blend(self) -> Blend | None:
        """Give what the order depends on, if it is a mixture's."""

    @abc.abstractmethod
    def _use_blend(self, blend: Blend, epoch: int) -> None:
        """Go on with this one from `epoch`, or raise `StateError`."""

    def _error(self, cause: m.BadSample | str) -> LoaderError:
        """Make the error for a batch that failed."""
        return LoaderError(cause) if isinstance(cause, str) else sample_error(cause)

    def _can_seek(self) -> bool:
        return True

    def _follow_launcher(self) -> None:  # noqa: B027
        """Take up a rank that this process has been given since loading started."""

    def _shown(self, what: str) -> str:
        """Makes a `repr`. It asks nothing of CUDA, of `order` or of another process."""
        epoch, offset, _ = self._cursor.position
        unit = "batch" if self._counts_batches() else "sample"
        where = "closed" if self._closed else f"at {unit} {offset} of epoch {epoch}"
        name = type(self).__name__
        return f"<{name}: {what}, batch_size={self.batch_size}, seed={self._cursor.seed}, {where}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> "EpochIterator":
        """Iterate over one epoch.

        The pass binds its epoch at its first `next()`, and ends older iterators.
        """
        return EpochIterator(self)

    def __len__(self) -> int:
        """Count this rank's steps in a whole epoch, also after a resume."""
        self._follow_launcher()
        return self._sharding().steps(self._length(self._cursor.upcoming(self._length).epoch))

    @property
    def batch_size(self) -> int | None:
        """None if batches differ in size, as for a `DataLoader` with a batch sampler."""
        return None if self._counts_batches() else self._sharding().batch_size

    @property
    def device(self) -> str:
        """Where batches arrive: "cpu" or "cuda:N"."""
        return self._placement().device

    @property
    def sampler(self) -> SimpleNamespace:
        """An object with `set_epoch`, which training frameworks call."""
        return SimpleNamespace(set_epoch=self._cursor.set_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Choosing a restored state's epoch keeps its offset, so
        the pass is empty if that epoch was finished."""
        self._cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Give the position after the last batch that was handed out.

        It is a small dict that JSON can hold, and it is the same on every rank.
        """
        epoch, ranks = self._cursor.position.epoch, self._sharding().world_size
        state = self._cursor.state(self._identity(epoch), self._length(epoch), ranks)
        if (blend := self._blend()) is not None:
            state["mixture"] = msgspec.to_builtins(self._ledger(blend))
        return state

    def _ledger(self, blend: Blend) -> Ledger:
        epoch, offset, _ = self._cursor.position
        return blend.ledger(epoch, offset, 0 < offset >= self._length(epoch), self._sharding())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from `state`, with its seed. Workers, batch size and world size may differ."""
        seed, position = read_state(state)
        if (blend := self._blend()) is not None and "mixture" in state:
            self._cursor.restore(seed, self._resume_mixture(blend, state, seed, position))
            return
        identity = self._identity(position.epoch)
        if identity["order"] == IN_RUNS and state.get("order") in (IN_RUNS, "sequential"):
            position = position._replace(legs=read_legs(state, position.offset))
            state = {**state, "order": IN_RUNS}
        if (saved := state.get("source")) != identity["source"]:
            if size := self._size_when_called(saved):
                length = self._length(position.epoch)
                position = grown_position(state, position, identity["order"], size, length)
                self._cursor.restore(seed, position)
                return
            if self._was_called(saved):
                state = {**state, "source": identity["source"]}
        position = fit_position(state, position, identity, counts_batches=self._counts_batches())
        self._cursor.restore(seed, position)

    def _resume_mixture(
        self, old: Blend, state: Mapping[str, Any], seed: int, position: Position
    ) -> Position:
        """Buckets and budgets take samples out of turn, so within an epoch nothing may change."""
        self._use_blend(new := resumed_blend(old, state, seed), position.epoch)
        if not (position.offset and (new.regrouped or "@" in str(state.get("order")))):
            return position
        length, order = self._epoch(position.epoch)
        if new.origin and new.origin.finished:
            return Position(position.epoch, length)
        if state.get("order") != order:
            self._use_blend(old, position.epoch)
            raise StateError(
                "with buckets or a TokenBudget, a mixture resumes within an epoch only with the "
                "same sources, weights and budget, or the same buckets, world size and drop_last; "
                "change them at the end of an epoch"
            )
        return position

    def _size_when_called(self, fingerprint: Any) -> int:
        """Counts the samples that had this fingerprint before packs were added, or gives 0."""
        return 0

    def _was_called(self, fingerprint: Any) -> bool:
        """Says whether an earlier release gave this fingerprint to the same samples."""
        return False

    def stats(self) -> dict[str, Any]:
        """Give counts and times since construction.

        Times are in seconds. Those of the workers are summed over all of them, so they can pass the
        time on the clock. The keys are:

        - `batches`, `samples`: What has been handed out.
        - `wait_s`: The time that the trainer has waited for batches.
        - `decode_s`: The workers' time in reading and decoding.
        - `render_s`: Their time in the transforms, or on CUDA in filling the pinned buffer.
        - `upload_s`, `kernel_s`, `copy_s`: The time of each stage on the GPU.
        - `uploaded_bytes`: What was sent to the loader's GPU, without the padding between rows.
        - `gpu_decoded`, `gpu_decode_s`: The samples that the GPU's video engines decoded, and the
          time summed over those.
        - `remote_samples`: The samples that remote workers loaded.
        - `cache_hits`, `cache_hit_rate`: The samples that came from a cache, and their share.
        - `requests`, `fetched_bytes`, `fetch_wait_s`: The requests to remote stores, the bytes that
          they gave, and the workers' time in waiting for them.
        - `restarts`: The workers and loader processes that were replaced.
        - `skipped`, `skipped_samples`: How often a sample was skipped; and the `index`, `path` and
          `cause` of each, up to 10,000.
        - `transfer`: How batches arrive: by shared memory, CUDA IPC or pinned memory. It is "none"
          with `num_workers=0`.
        - `passes`: Only for a `Mixture` in its own order: by name, how often each source has been
          gone through since epoch 0.
        """
        if (blend := self._blend()) is None:
            return self._stats.summary()
        accounts = self._ledger(blend).sources
        passes = {each.name: accounts[each.name].given / each.size for each in blend.members}
        return self._stats.summary() | {"passes": passes}

    def _epoch(self, number: int) -> tuple[int, str]:
        key = number, self._sharding()
        if key not in self._epochs:
            self._epochs[key] = self._describe(*key)
        return self._epochs[key]

    def _length(self, epoch: int) -> int:
        return self._epoch(epoch)[0]

    def _identity(self, epoch: int) -> Mapping[str, str]:
        """Gives what a state from within `epoch` must match."""
        return {"source": self._source_identity, "order": self._epoch(epoch)[1]}

    def _check_order(self, at: Position, used: tuple[int, str] | None) -> None:
        """`used` describes what the loader process got from `order`."""
        if used is None:
            return
        epoch, sharding = at.epoch, self._sharding()
        fault = "two calls of the function for one epoch gave other indices"
        # A restart or a resume calls it again.
        if at.offset and used != self._order_used.get(epoch, self._epoch(epoch)):
            raise LoaderError(
                f"{fault}, so the rest of epoch {epoch} would repeat and miss samples; "
                + _SEED_THE_ORDER
            )
        self._order_used = {epoch: used}
        if used == self._epoch(epoch):
            return
        if sharding.world_size > 1:
            raise LoaderError(f"{fault}, so ranks would repeat and miss samples; {_SEED_THE_ORDER}")
        # Otherwise the end of the epoch is an error.
        if sharding.steps(used[0]) == sharding.steps(self._length(epoch)):
            self._stats.warn(f"{fault}, so a saved state will not resume; {_SEED_THE_ORDER}")

    def _check_open(self) -> None:
        if self._closed:
            raise LoaderError("this loader is closed; make a new one")

    def _wait(self, wait: Callable[[], Received]) -> Delivery | m.BatchFailed:
        """Waits for the next batch. What arrives before it goes into the statistics."""
        while isinstance(arrival := wait(), (m.Welcome, m.Notice)):
            if isinstance(arrival, m.Notice):
                (self._stats.restarted if arrival.restart else self._stats.warn)(arrival.warning)
            elif self._placement().context is None:
                self._stats.transfer = "shared memory"
            elif arrival.path is None:
                self._stats.transfer = "pinned memory"
                if arrival.reason:
                    self._stats.warn(no_ipc_warning(arrival))
            else:
                self._stats.transfer = f"CUDA IPC, {arrival.path}"
        return arrival


def no_ipc_warning(welcome: m.Welcome) -> str:
    return (
        f"CUDA IPC is not available ({welcome.reason}), so batches go through pinned host memory, "
        "which is slower; `gpuload doctor` says more"
    )


class EpochIterator(Iterator[BatchDict]):
    """After an error, the loader's state is still before the batch. Another `next()` goes on after
    a batch that failed to load, and otherwise asks for the same one again.

    That holds for Ctrl-C too: nothing moves until `take`, and no call lies between it and the
    batch's return.
    """

    def __init__(self, loader: BaseLoader) -> None:
        self._loader = loader
        self._number: int | None = None
        self._offset = self._length = 0

    def __next__(self) -> BatchDict:
        loader, cursor = self._loader, self._loader._cursor
        loader._check_open()
        if self._number is None:
            loader._follow_launcher()
            start = cursor.next_pass(loader._length)
            self._length = loader._length(start.epoch)
            cursor.begin(start, loader._sharding().world_size)
            self._number, self._offset = cursor.passes, start.offset
        if self._number != cursor.passes:
            raise StopIteration
        sharding, (epoch, _, legs) = loader._sharding(), cursor.current
        if not sharding.steps(self._length - self._offset):
            cursor.current = Position(epoch, self._length)
            raise StopIteration

        at = cursor.current = Position(epoch, self._offset, legs)
        after = Position(epoch, sharding.after(at.offset, self._length), legs)
        then = cursor.seed, after if after.offset < self._length else Position(epoch + 1, 0)
        if sharding.world_size > 1:
            source = loader._source_identity
            loader._agreement.check(cursor.seed, at, sharding, source, loader._epoch(epoch))
        began = time.perf_counter()
        reader, arrival = loader._fetch(at)
        loader._stats.add("wait_s", time.perf_counter() - began)
        if isinstance(arrival, m.BatchFailed):
            cause = arrival.cause
            if isinstance(cause, str) and arrival.position and loader._can_seek():
                reader.take()  # A store is down, so this batch is to be made again.
                raise LoaderError(cause)
            reader.take(then)
            self._offset = after.offset
            raise loader._error(cause)
        if arrival.message.position != at:
            reader.take(then)
            raise LoaderError(
                f"the loader process and the trainer disagree about the length of epoch {epoch}; "
                + _SEED_THE_ORDER
            )
        loader._check_order(at, arrival.message.report.order)
        loader._stats.count_batch(arrival.message.report, arrival.layout.rows)
        loader._fields = arrival.layout.fields
        batch = loader._placement().batch(arrival, copy=loader._copy)
        reader.take(then)
        self._offset, cursor.current = after.offset, after
        return batch
