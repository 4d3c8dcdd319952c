"""Whole decoded videos, kept by the workers in a `CacheStore` and read where they lie."""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._decode.decoder import OnSize
from gpuload._native import Arena
from gpuload._plan.records import PICTURE
from gpuload._sources.files.storage import Footage
from gpuload._sources.source import Source
from gpuload._worker.cache_store import DEVICE, HOST, CacheStore

# A record: this header (tier, then the length of each table), pictures, numbers, times, warning.
_HEADER = struct.Struct("<5q")
_TABLES: tuple[np.dtype[Any], ...] = (
    PICTURE,
    np.dtype(np.int64),
    np.dtype(np.float64),
    np.dtype(np.uint8),
)
_BYTES_A_FRAME = sum(dtype.itemsize for dtype in _TABLES[:3])
_CHUNK_BYTES = 128 << 20


class _CachedFrames:
    """`planes` is given when the kernel cannot reach the cache, and the window must be copied."""

    def __init__(self, pictures: NDArray[Any], planes: NDArray[np.uint8] | None) -> None:
        self._pictures = pictures
        self._planes = planes

    def __len__(self) -> int:
        return len(self._pictures)

    def decode(self, arena: Arena, numbers: Sequence[int], on_size: OnSize) -> list[int]:
        chosen = self._pictures.take(numbers)
        on_size(*chosen["size"][0].tolist())
        if self._planes is None:
            first = arena.add_pictures(chosen.tobytes())
            return list(range(first, first + len(chosen)))
        planes = chosen["planes"]
        columns = (planes[name].tolist() for name in ("offset", "stride", "window", "siting"))
        matrices = chosen["to_rgb"].reshape(-1, 12).tolist()
        added = []
        for count, size, to_rgb, offsets, strides, windows, siting in zip(
            chosen["plane_count"].tolist(), chosen["size"].tolist(), matrices, *columns, strict=True
        ):
            samples = [
                np.ndarray(windows[p][:1:-1], np.uint8, self._planes, offsets[p], (strides[p], 1))
                for p in range(count)
            ]
            added.append(arena.add_planes(samples, siting[count - 1], to_rgb, siting[0], size))
        return added


class FootageCache:
    def __init__(self, source: Source, limits: tuple[int, int]) -> None:
        # Spans of one long video share its entry.
        videos: dict[str, int] = {}
        names = map(source._name, range(len(source)))
        self._video_of = np.fromiter((videos.setdefault(n, len(videos)) for n in names), np.int64)
        self._modalities = list(source._pixel_channels())
        self.store = CacheStore(limits, len(videos) * len(self._modalities))

    def lookup(
        self, index: int, modality: str, open_footage: Callable[[], Footage], *, reach: int | None
    ) -> tuple[Footage, bool]:
        """The footage, and whether it was cached before. `reach` is the tier the kernel reads."""
        entry = int(self._video_of[index]) * len(self._modalities) + self._modalities.index(
            modality
        )
        if cached := self._read(entry, reach):
            return cached, True
        footage = open_footage()
        if self.store.claim(entry):
            # Damage in a frame that this sample does not use must not change the stream.
            with suppress(BadData, OSError):
                self._fill(entry, footage, (DEVICE, HOST) if reach == DEVICE else (HOST,))
        return self._read(entry, reach) or footage, False

    def _read(self, entry: int, reach: int | None) -> Footage | None:
        record = self.store.record(entry)
        if record is None:
            return None
        tier, *lengths = _HEADER.unpack_from(record.data)
        if tier == DEVICE and reach != DEVICE:
            return None
        tables, offset = [], _HEADER.size
        for dtype, length in zip(_TABLES, lengths, strict=True):
            tables.append(np.ndarray(length, dtype, record, offset))
            offset += length * dtype.itemsize
        pictures, numbers, times, warning = tables
        frames = _CachedFrames(pictures, None if tier == reach else self.store.planes[HOST].array)
        gapless = numbers[-1] == len(numbers) - 1
        return Footage(
            frames,
            range(len(numbers)) if gapless else numbers.tolist(),
            times if len(times) else None,
            warning.tobytes().decode(errors="surrogateescape") or None,
        )

    def _fill(self, entry: int, footage: Footage, tiers: tuple[int, ...]) -> None:
        arena, count = Arena(), len(footage.frames)
        empty = len(arena.data())
        footage.frames.decode(arena, [0], lambda *_: None)
        frame_bytes = len(arena.data()) - empty
        needed = count * (frame_bytes + _BYTES_A_FRAME)
        tier = next((tier for tier in tiers if self.store.free_bytes(tier) >= needed), None)
        if tier is None:
            return

        warning = (footage.warning or "").encode(errors="surrogateescape")
        record_bytes = count * _BYTES_A_FRAME + len(warning) + 2 * _HEADER.size + 64
        chunks = []
        step = max(_CHUNK_BYTES // frame_bytes, 1)
        for start in range(0, count, step):
            arena.clear()
            added = footage.frames.decode(
                arena, range(count)[start : start + step], lambda *_: None
            )
            offset = self.store.add_planes(tier, arena.data(), 0 if start else record_bytes)
            if offset is None and not start and tier == DEVICE:
                # Rounding to pages, or another worker, took the room that there seemed to be.
                return self._fill(entry, footage, (HOST,))
            if offset is None:
                return
            pictures = np.frombuffer(arena.pictures(), PICTURE).take(added)
            pictures["planes"]["offset"] += offset
            pictures["cached"] = True
            chunks.append(pictures)

        times = np.asarray(() if footage.times is None else footage.times, np.float64)
        tables = np.concatenate(chunks), np.asarray(footage.numbers, np.int64), times
        header = _HEADER.pack(tier, *map(len, tables), len(warning))
        self.store.publish(
            entry, b"".join([header, *(table.tobytes() for table in tables), warning])
        )
