"""A loader's checked arguments, and the settings that they come to on this rank."""

import dataclasses
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from gpuload._base import checks, ranks
from gpuload._base.cores import rank_share, usable_cores
from gpuload._base.errors import LoaderError
from gpuload._channel.reader import RingSize
from gpuload._client.placement import PlacementRequest
from gpuload._devices.affinity import cores_near
from gpuload._devices.choice import DeviceRequest, gpu_is_present
from gpuload._devices.cuda_driver import Context, device_count, device_uuid, find_device
from gpuload._order.epoch import Sharding
from gpuload._server.settings import Settings
from gpuload._worker.ahead import LONGEST_PERIOD
from gpuload.ray import Workers

_sharding = lru_cache(maxsize=16)(Sharding)  # every `next()` asks for it


@dataclass
class Options:
    placement: PlacementRequest
    batch_size: int
    drop_last: bool
    loader_device: Any
    decoder: str
    num_workers: int | None
    remote_workers: Workers | None
    prefetch: int
    max_slots: int
    cache: int
    device_cache: int
    disk_cache: int
    skip_bad: bool
    timeout_s: float
    rank: int | None
    world_size: int | None
    collates_items: bool  # which may be most of the work, so every worker needs a batch for it
    usual_rows: int | None = None  # if batches differ in size, where `batch_size` is 1
    usual_run: int = 0  # of samples that one worker loads in order

    def __post_init__(self) -> None:
        last = None if self.world_size is None else checks.whole("world_size", self.world_size) - 1
        if self.rank is not None:
            checks.whole("rank", self.rank, least=0, most=last)
        if self.loader_device is not None:
            self.loader_device = DeviceRequest.parse("loader_device", self.loader_device)
            if self.loader_device.kind != "cuda":
                raise ValueError("loader_device must be a GPU, such as 'cuda:1', or None")
        for name in ("loader_device", "device_cache"):
            if getattr(self, name) and self.placement.device.kind == "cpu":
                raise ValueError(f"{name} needs batches on a GPU; remove it, or use device='cuda'")
        if self.decoder == "gpu" and self.placement.device.kind == "cpu":
            raise ValueError(
                "decoder='gpu' needs batches on a GPU; remove it, or use device='cuda'"
            )
        needing_gpu = {
            "loader_device": self.loader_device,
            "device_cache": self.device_cache,
            "decoder='gpu'": self.decoder == "gpu",
        }
        if self.remote_workers is not None:
            self._check_remote([name for name, is_given in needing_gpu.items() if is_given])
        for name, is_given in needing_gpu.items() if self.is_inline else ():
            if is_given:
                raise ValueError(
                    f"{name} is the work of a loader process, and num_workers=0 starts none; "
                    "leave out one of the two"
                )

    def _check_remote(self, needing_gpu: list[str]) -> None:
        if not isinstance(self.remote_workers, Workers):
            raise TypeError(
                "remote_workers must be a gpuload.ray.Workers(count), not a "
                f"{type(self.remote_workers).__name__}"
            )
        if needing_gpu:
            raise ValueError(
                f"{needing_gpu[0]} needs the GPU to draw the batches, and with remote_workers the "
                "CPU does; leave out one of the two"
            )
        if self.cache and self.num_workers == 0:
            raise ValueError(
                "cache serves only local workers, and num_workers=0 starts none; leave out one "
                "of the two"
            )

    @property
    def is_inline(self) -> bool:
        """Whether the trainer's own process does the loading."""
        return self.num_workers == 0 and self.remote_workers is None

    def sharding(self, rank: ranks.Rank) -> Sharding:
        return _sharding(self.batch_size, self.drop_last, rank.rank, rank.world_size)

    def _settings(self, rank: ranks.Rank, cores: int, streams: int, gpu: str | None) -> Settings:
        workers = local = cores if self.num_workers is None else self.num_workers
        remote = self.remote_workers._settings() if self.remote_workers else None
        if remote:
            workers, gpu = local + remote.count, None
        elif self.loader_device is not None:
            gpu = device_uuid(self.loader_device.gpu(rank.local_rank))
        rows = self.usual_rows or self.batch_size
        busy_batches = max(-(-2 * workers // rows), workers + 1 if self.collates_items else 0)
        if self.disk_cache and not remote:
            # While one worker decodes a video for many epochs, the others need samples to load.
            wanted = -(-LONGEST_PERIOD * workers // rows)
            busy_batches = max(busy_batches, min(wanted, 2 * max(busy_batches, 2)))
        if self.usual_run:  # Each worker is at a run of its own, and one more is being delivered.
            ahead = (workers + 1) * self.usual_run if workers > 1 else 0
            busy_batches = max(busy_batches, min(-(-ahead // rows), self.max_slots - 2))
        return Settings(
            self.sharding(rank),
            local,
            depth=max(self.prefetch, -(-busy_batches // streams)),
            skip_bad=self.skip_bad,
            timeout_s=self.timeout_s,
            gpu=gpu,
            gpu_required=self.loader_device is not None or self.decoder == "gpu",
            decoder=self.decoder,
            cache_limits=(self.cache, self.device_cache if gpu else 0),
            disk_cache=self.disk_cache,
            local_ranks=streams,
            remote=remote,
        )

    def for_trainer(self, rank: ranks.Rank, context: Context | None) -> tuple[Settings, RingSize]:
        share = rank_share(rank, device_count() if context else 0)
        settings = self._settings(rank, share.cores, 1, context.uuid if context else None)
        settings = dataclasses.replace(settings, local_ranks=share.local_ranks)
        if self.decoder == "gpu" and settings.gpu is None:
            raise LoaderError(
                "decoder='gpu' needs a GPU, and none is usable; `gpuload doctor` says why, and "
                "decoder='auto' works without one"
            )
        if isinstance(settings.gpu, str):
            cores = cores_near(find_device(settings.gpu), settings.workers, share.local_ranks)
            settings = dataclasses.replace(settings, cores=cores)
        # On the CPU the workers write into the slots, so every batch in the making needs one.
        spare = self.prefetch if settings.gpu else settings.depth
        return settings, RingSize(min(spare + 1, self.max_slots), spare, self.max_slots)

    def for_server(self, streams: int) -> Settings:
        """Makes the settings of a loader process that serves several trainers.

        With no GPU named, each stream uses its trainer's. A device cache lies on just one.
        """
        device = self.placement.device
        one_gpu = device.ordinal is not None or (self.device_cache and gpu_is_present())
        gpu = device_uuid(device.gpu(None)) if one_gpu else None
        return self._settings(ranks.Rank(world_size=streams), usable_cores(), streams, gpu)
