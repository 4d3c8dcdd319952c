"""`Loader`: batches from a loader process of its own."""

import dataclasses
import os
import pickle
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gpuload._base import checks, pickling, ranks
from gpuload._base.cores import rank_share
from gpuload._base.errors import LoaderError, LoaderLost, describe
from gpuload._base.finalisers import Finaliser
from gpuload._channel import messages as m
from gpuload._channel.reader import Delivery
from gpuload._client.arguments import (
    check_mixing,
    checked_collate,
    checked_ordering,
    has_batch_sampler,
    usual_rows,
    with_batch_size,
)
from gpuload._client.base_loader import BaseLoader, Supplier
from gpuload._client.bucketing import buckets_for, sort_into, tell_of_short_clips
from gpuload._client.cursor import checked_epoch
from gpuload._client.inline import InlineLoader, without_rows
from gpuload._client.options import Options
from gpuload._client.placement import ON_HOST, Placement, PlacementRequest
from gpuload._client.process import WITHOUT_NVDEC, PrivateProcess
from gpuload._order.blend import Blend
from gpuload._order.blended import Blended, blend_of
from gpuload._order.epoch import Position, Sharding
from gpuload._plan.buckets import Bucket
from gpuload._plan.mixing import split_mixing
from gpuload._plan.outputs import Outputs
from gpuload._plan.views import Views
from gpuload._sources.samples import as_source
from gpuload._sources.source import OnItems
from gpuload._worker.ahead import DecodeAhead
from gpuload._worker.tasks import Work
from gpuload.ray import Workers

RESTARTS_WITHOUT_PROGRESS = 3


class Loader(BaseLoader):
    """An iterable of batches, each a dict of arrays that lie in the trainer's own buffer.

    It checks its arguments at once, and starts its processes at first use. Each pass over it is
    one epoch, and `len` gives this rank's steps in a whole epoch. A batch that you hold is never
    overwritten. No byte of the stream depends on the workers, on prefetch or on restarts.

    Args:
        source: `Clips` or another of gpuload's sources, or any object with `__len__` and a
            `__getitem__` that returns a dict of `Clip`s, arrays, numbers and text.
        transforms: A list from `gpuload.transforms`, a `Views`, or a dict of them by output.
        collate: A function from a batch's rows to a dict, which takes the place of their values. It
            runs in a worker. A row has `index`, `valid`, the sample's values and, for each clip,
            an object with its `shape`, `frames` and `times`.
        batch_size: For each rank. A `Mixture` with `separate=True` also takes a dict by name.
        buckets: In place of `batch_size`: each batch has the size, length and rows of one `Bucket`.
        batch_sampler: In place of `batch_size` and `shuffle`: a function, such as a `TokenBudget`,
            from epoch to a list of batches of indices. The ranks take them in turn. Like `order`,
            it must give the same answer every time.
        shuffle: Take a new order in each epoch. Samplers then also draw their frames at random.
        shuffle_window: Shuffle for a slow disk: each sample comes fewer than this many places from
            where it is stored.
        drop_last: Leave out the last step of an epoch if it is short.
        seed: With the epoch, it fixes the order and every random draw.
        device: "cpu", "cuda", "cuda:N" or a `torch.device`. "auto" takes this rank's GPU if it is
            usable, and otherwise the CPU. A request for CUDA never falls back.
        loader_device: The GPU that uploads and augments; by default the trainer's.
        framework: "torch", "cupy", "pycuda", "jax", "numpy" or "dlpack". By default NumPy on the
            CPU and CuPy on CUDA.
        dtype: "float32", "float16", "bfloat16" or "uint8", for the pixel fields.
        layout: Any order of the letters NCTHW. The arrays are contiguous in that order.
        decoder: Who decodes video: "cpu" for the workers alone, "gpu" for the GPU's own engines
            wherever they can, or "auto" for both whenever that makes training faster. The bytes are
            the same.
        num_workers: Decode processes; by default this rank's share of the usable cores. With 0,
            every batch is loaded in this process when it is asked for, so breakpoints work.
        remote_workers: A `gpuload.ray.Workers`, which decode on other machines beside the local
            workers, of which there may then be 0. The bytes are those of `device="cpu"`.
        prefetch: Batches prepared ahead; more if it takes more to keep the workers busy.
        max_slots: The most batches that may be held or prefetched at once.
        copy: Hand out arrays that the framework owns, at the price of one copy.
        cache: Bytes, or text such as "8GB", of whole decoded videos to keep in host memory.
        device_cache: The same on the loader's GPU, where the kernel reads them in place.
        disk_cache: Bytes, or text such as "200GB", to keep in the cache folder: of remote data,
            and of clips that are decoded now for the coming epochs. The ranks of a machine share
            it, and so do later runs.
        on_error: "raise" a `SampleError` for a bad sample, or "skip" it: a good one with
            `valid=False` then takes its place.
        max_skipped: The share of the last 400 samples that may be skipped before the run stops.
        timeout: Seconds that a sample may go without progress before its worker is replaced.
        order: A function from epoch to sample indices, in place of `shuffle`. It is called in the
            trainer and in the loader process, and must give the same answer in both.
        rank: This process's place among those that share the data set. By default it comes from the
            process group, and then from torchrun's variables.
        world_size: The number of those processes, with the same defaults. Under `srun` or `mpirun`
            with neither, it and `rank` must be given.
        with_params: Add each clip's `frames`, `times`, `padded`, `box` and `flipped` to the batch.

    >>> clips = gpuload.Synthetic(10)
    >>> with gpuload.Loader(clips, transforms=[T.RandomResizedCrop(64)], batch_size=6) as loader:
    ...     [batch["rgb"].shape for batch in loader]
    [(6, 3, 8, 64, 64), (4, 3, 8, 64, 64)]
    """

    def __init__(
        self,
        source: Any,
        *,
        transforms: Iterable[Any] | Views = (),
        batch_size: int | Mapping[str, int] = 1,
        collate: Callable[[list[dict[str, Any]]], Mapping[str, Any]] | None = None,
        buckets: Iterable[Bucket] | None = None,
        batch_sampler: Callable[[int], Any] | None = None,
        shuffle: bool = False,
        shuffle_window: int | None = None,
        drop_last: bool = False,
        seed: int = 0,
        device: Any = "auto",
        loader_device: Any = None,
        framework: str | None = None,
        dtype: Any = "float32",
        layout: str = "NCTHW",
        decoder: str = "auto",
        num_workers: int | None = None,
        remote_workers: Workers | None = None,
        prefetch: int = 2,
        max_slots: int = 64,
        copy: bool = False,
        cache: int | str | None = None,
        device_cache: int | str | None = None,
        disk_cache: int | str | None = None,
        on_error: str = "raise",
        max_skipped: float = 0.5,
        timeout: float = 60.0,
        order: Callable[[int], Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        with_params: bool = False,
    ) -> None:
        seed = checks.whole("seed", seed, least=0, most=2**64 - 1)
        max_skipped = checks.real("max_skipped", max_skipped, least=0, most=1)
        source = as_source(source)
        if not len(source):
            raise ValueError("the source has no samples")
        copy = checks.flag("copy", copy)
        super().__init__(
            seed, source._fingerprint(), copy=copy, max_skipped=max_skipped, world_size=world_size
        )
        schema, with_params = source._schema(), checks.flag("with_params", with_params)
        transforms, mixing = split_mixing(transforms or schema.transforms or transforms)
        collate = checked_collate(source, collate)
        outputs = Outputs(
            transforms, schema.pixels, dtype=dtype, layout=layout, with_params=with_params
        )
        ordering = checked_ordering(source, seed, shuffle, shuffle_window, order, batch_sampler)
        self._ordering, batch_size = with_batch_size(ordering, batch_size)
        if (blend := self._blend()) and blend.separate:
            outputs.allow_no_pixels()
        runs = None if self._ordering.order.shuffle else schema.runs
        self._options = Options(
            placement=PlacementRequest.parse(device, framework, (outputs.dtype,)),
            batch_size=batch_size,
            drop_last=checks.flag("drop_last", drop_last),
            loader_device=loader_device,
            decoder=checks.one_of("decoder", decoder, ("auto", "cpu", "gpu")),
            num_workers=None
            if num_workers is None
            else checks.whole("num_workers", num_workers, least=0),
            remote_workers=remote_workers,
            prefetch=checks.whole("prefetch", prefetch),
            # A loop holds its last batch while it asks for the next.
            max_slots=checks.whole("max_slots", max_slots, least=2),
            cache=checks.byte_count("cache", 0 if cache is None else cache),
            device_cache=checks.byte_count(
                "device_cache", 0 if device_cache is None else device_cache
            ),
            disk_cache=checks.byte_count("disk_cache", 0 if disk_cache is None else disk_cache),
            skip_bad=checks.one_of("on_error", on_error, ("raise", "skip")) == "skip",
            timeout_s=checks.positive("timeout", timeout),
            rank=rank,
            world_size=world_size,
            collates_items=isinstance(collate, OnItems),
            usual_rows=usual_rows(self._ordering),
            usual_run=runs.usual_run if runs else 0,
        )
        if (self._options.cache or self._options.device_cache) and not schema.has_files:
            raise ValueError(
                "cache and device_cache keep decoded files, so they need Clips or another source "
                "whose clips lie in files"
            )
        if self._options.device_cache and outputs.functions:
            raise ValueError(
                "Lambda needs its frames on the host; use cache= instead of device_cache="
            )
        if schema.has_label:
            outputs.check_labelled_clips(schema.clips)
        if buckets is not None and self._counts_batches():
            raise ValueError("buckets make the batches; leave out batch_sampler or separate=True")
        listed = () if buckets is None else buckets_for(source, buckets)
        if listed and batch_size != 1:
            raise ValueError("each bucket has its own batch_size; leave out the loader's")
        if mixing and outputs.patches:
            raise ValueError(
                "MixUp and CutMix cannot mix patches; leave out the mixing or Patchify"
            )
        if mixing:
            rows = self._options.usual_rows or batch_size
            check_mixing(mixing, source, max([rows, *(b.batch_size for b in listed)]))
        if listed:  # last, since it may take long
            bucketing = sort_into(listed, source, self._options.timeout_s)
            tell_of_short_clips(bucketing, source)
            self._ordering = self._ordering.cut_by(bucketing, seed)
            self._options.usual_rows = bucketing.usual_rows
        self._source_kind = type(source).__name__
        self._set_work(Work(source, outputs, self._ordering, mixing, collate))
        self._forget_process()

    def _set_work(self, work: Work) -> None:
        self._work: Work | bytes = work if self._options.is_inline else _pickled(work)

    def _forget_process(self) -> None:
        """Drops what belongs to one trainer process. A forked or unpickled copy finds its own."""
        self._rank: ranks.Rank | None = None
        self._resolved: Placement | None = None
        self._process: PrivateProcess | None = None
        self._close_process: Callable[[], Any] | None = None
        self._inline: InlineLoader | None = None

    def __getstate__(self) -> dict[str, Any]:
        local = dict.fromkeys(("_rank", "_resolved", "_process", "_close_process", "_inline"))
        return {"state": pickling.dumps(vars(self) | local)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickle.loads(state["state"]))

    def __repr__(self) -> str:
        order = self._ordering.order
        how = "by order=" if order.is_given else "shuffled" if order.shuffle else "in order"
        how = "by batch_sampler=" if has_batch_sampler(self._ordering) else how
        where = self._resolved.device if self._resolved else self._options.placement.device.kind
        return self._shown(f"{order.size:,} samples of {self._source_kind}, {how}, device={where}")

    @property
    def batch_size(self) -> int | None:
        """None if batches differ in size, as for a `DataLoader` with a batch sampler."""
        return None if self._counts_batches() else self._options.batch_size

    def _counts_batches(self) -> bool:
        return self._ordering.batcher.counts_batches

    @property
    def pid(self) -> int:
        """The id of the loader process, which is started if need be."""
        if self._options.is_inline:
            return os.getpid()
        process = self._running()
        if process.reader.stands_at is None:
            process.reader.seek(self._cursor.seed, self._cursor.upcoming(self._length))
        return process.pid

    def sample(self, index: int, *, epoch: int = 0) -> dict[str, Any]:
        """Load one sample in this process, as NumPy arrays without the N axis.

        It is what the stream has in that epoch, before any mixing. The loader does not move.

        >>> loader = gpuload.Loader(gpuload.Synthetic(10), transforms=[T.RandomCrop(64)])
        >>> loader.sample(7)["rgb"].shape, int(loader.sample(7)["label"])
        ((3, 8, 64, 64), 7)
        """
        size = self._ordering.order.size
        index = checks.whole("index", index, least=-size, most=size - 1) % size
        inline = self._in_this_process()
        delivery = self._loaded(inline.sample(self._cursor.seed, checked_epoch(epoch), index))
        return without_rows(ON_HOST.batch(delivery, copy=False), delivery.layout)

    def batch(self, step: int, *, epoch: int = 0) -> dict[str, Any]:
        """Load this rank's batch of one step in this process, as NumPy arrays.

        The loader does not move.

        >>> gpuload.Loader(gpuload.Synthetic(10), batch_size=4).batch(2)["index"].tolist()
        [8, 9]
        """
        sharding, epoch = self._sharding(), checked_epoch(epoch)
        steps = sharding.steps(self._length(epoch))
        step = checks.whole("step", step, least=-steps, most=steps - 1) % steps
        at = Position(epoch, step * sharding.step)
        delivery = self._loaded(self._in_this_process().batch(self._cursor.seed, at, sharding))
        return ON_HOST.batch(delivery, copy=False)

    def _loaded(self, arrival: Delivery | m.BatchFailed) -> Delivery:
        if isinstance(arrival, m.BatchFailed):
            raise self._error(arrival.cause)
        for text in arrival.message.report.warnings:
            self._stats.warn(text)
        return arrival

    def _error(self, cause: m.BadSample | str) -> LoaderError:
        error = self._inline and self._inline.take_error()
        return error or super()._error(cause)

    def _in_this_process(self) -> InlineLoader:
        self._check_open()
        if self._inline is None or self._inline.owner != os.getpid():
            options, work = self._options, self._own_work()
            cache, disk = (options.cache, options.disk_cache) if options.is_inline else (0, 0)
            ahead = None
            if disk:
                local_ranks = rank_share(self._own_rank()).local_ranks
                ahead = DecodeAhead.of(work, disk, self._sharding(), local_ranks)
            self._inline = InlineLoader(
                work, skip_bad=options.skip_bad, cache=cache, disk_cache=disk, ahead=ahead
            )
        return self._inline

    def _own_work(self) -> Work:
        """Give the work as the workers have it."""
        return pickle.loads(self._work) if isinstance(self._work, bytes) else self._work

    def close(self) -> None:
        """End the loader process and its workers. Batches that you hold stay valid."""
        self._closed = True
        self._stop()

    def _stop(self) -> None:
        if self._close_process is not None:
            self._close_process()
        self._process = self._inline = None

    def _own_rank(self) -> ranks.Rank:
        """Gives the rank, which is fixed only once loading starts.

        Launchers may ask for the length before they set the rank.
        """
        return self._rank or self._find_rank(final=False)

    def _find_rank(self, *, final: bool) -> ranks.Rank:
        return ranks.find_rank(self._options.rank, self._options.world_size, final=final)

    def _follow_launcher(self) -> None:
        """Starts afresh if a launcher has set the rank since the first batch.

        After a look at a batch before the launch, every rank would otherwise read everything.
        """
        began_alone = self._rank is not None and self._rank.world_size == 1
        if began_alone and self._find_rank(final=False).world_size > 1:
            self._stop()
            self._forget_process()

    def _placement(self) -> Placement:
        if self._resolved is None:
            self._resolved = self._options.placement.resolve(self._own_rank().local_rank)
        return self._resolved

    def _sharding(self) -> Sharding:
        return self._options.sharding(self._own_rank())

    def _describe(self, epoch: int, sharding: Sharding) -> tuple[int, str]:
        return self._ordering.identity(epoch, sharding)

    def _blend(self) -> Blend | None:
        return blend_of(self._ordering)

    def _use_blend(self, blend: Blend, epoch: int) -> None:
        assert isinstance(self._ordering, Blended)
        ordering = dataclasses.replace(self._ordering, blend=blend)
        self._set_work(dataclasses.replace(self._own_work(), ordering=ordering))
        self._ordering, self._epochs = ordering, {}
        self._stop()

    def _size_when_called(self, fingerprint: Any) -> int:
        # The length of an epoch that the user ordered cannot be told from its state.
        prefixes = () if self._ordering.order.is_given else self._own_work().source._prefixes()
        return next((size for called, size in prefixes if called == fingerprint), 0)

    def _was_called(self, fingerprint: Any) -> bool:
        return fingerprint in self._own_work().source._earlier_fingerprints()

    def _running(self) -> PrivateProcess:
        self._check_open()
        if self._process is not None and self._process.owner != os.getpid():
            self._forget_process()  # this is a forked copy
        if self._process is None:
            self._rank = self._rank or self._find_rank(final=True)
            context = self._placement().context
            settings, size = self._options.for_trainer(self._rank, context)
            if self._options.device_cache and settings.gpu is None:
                self._stats.warn("device_cache is not used, since there is no GPU; use cache=")
            assert isinstance(self._work, bytes)
            self._process = PrivateProcess(settings, self._work, context, size)
            self._close_process = Finaliser(self, self._process.close)
        return self._process

    def _fetch(self, at: Position) -> tuple[Supplier, Delivery | m.BatchFailed]:
        if self._options.is_inline:
            self._rank = self._rank or self._find_rank(final=True)
            self._stats.transfer = "none"
            inline = self._in_this_process()
            return inline, inline.batch(self._cursor.seed, at, self._sharding())
        restarts = 0
        while True:
            process = self._running()
            process.reader.seek(self._cursor.seed, at)
            try:
                arrival = self._wait(process.wait)
            except LoaderLost as error:
                process.stop(gently=False)
                self._stop()
                restarts += 1
                if restarts > RESTARTS_WITHOUT_PROGRESS:
                    raise LoaderError(
                        f"{error}, {restarts} times in a row with no batch between"
                    ) from None
                how = WITHOUT_NVDEC if process.suspects_nvdec else ""
                self._options.decoder = "cpu" if how else self._options.decoder
                self._stats.restarted(f"{error}, and was restarted{how}")
                continue
            return process.reader, arrival


def _pickled(work: Work) -> bytes:
    try:
        return pickling.dumps(work)
    except Exception as error:
        raise TypeError(
            f"the source, transforms and order go to another process, but cannot be pickled "
            f"({describe(error)}); open files and connections on first use, not in __init__"
        ) from error
