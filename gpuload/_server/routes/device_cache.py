"""The GPU's copy of a `CacheStore`'s device tier."""

from gpuload._base.errors import LoaderError
from gpuload._devices.cuda_driver import Context, Stream
from gpuload._devices.cuda_memory import DeviceMemory
from gpuload._worker.cache_store import DEVICE, CacheStore


class DeviceCache:
    def __init__(self, context: Context, store: CacheStore) -> None:
        self._store = store
        self._stream = Stream(context)
        try:
            self.memory = DeviceMemory(context, store.limits[DEVICE])
        except MemoryError as error:
            raise LoaderError(f"out of memory: there are no {error}; lower device_cache") from None

    def catch_up(self) -> int:
        """Upload what the workers have added, and give the number of bytes."""
        extents = self._store.new_device_extents()
        if not extents:
            return 0
        passage, stream = self._store.planes[DEVICE], self._stream
        for offset, nbytes in extents:
            ends = self.memory.address + offset, passage.address + offset
            stream.context.call("cuMemcpyHtoDAsync", *ends, nbytes, stream.handle)
        stream.drain()
        for offset, nbytes in extents:
            passage.discard(offset, nbytes)
        return sum(nbytes for _, nbytes in extents)
