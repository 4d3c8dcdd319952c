"""Records that hold files as they were: images, and videos with their index."""

import io
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuload._base.errors import BadData, placed
from gpuload._base.reporting import beat
from gpuload._decode.decoder import Coded, Decoder
from gpuload._decode.images import Images
from gpuload._decode.tiff import TiffStack
from gpuload._decode.video.index import INDEX_VERSION, VideoIndex
from gpuload._decode.video.software import Video
from gpuload._decode.whole import whole_frames
from gpuload._formats.pack.bundle import Bundle
from gpuload._formats.pack.shards import ShardReader, ShardWriter
from gpuload._io.blob import Blob
from gpuload._native import Arena

_BLOCK_BYTES = 1 << 18
_MAX_IMAGE_BYTES = 1 << 30
# Another FFmpeg may split or decode a stream otherwise. The video is then indexed afresh.
_INDEX_MAKER = f"{INDEX_VERSION}:{av.__version__}"


def _images_table(numbers: Sequence[int], **facts: Any) -> Bundle:
    gapless = numbers[-1] == len(numbers) - 1
    sections = {} if gapless else {"numbers": np.array(numbers, "<i8").tobytes()}
    return Bundle({"kind": "images", **facts}, sections)


def _copy_image(blob: Blob, writer: ShardWriter) -> None:
    if blob.size > _MAX_IMAGE_BYTES:
        raise BadData(f"{blob.name} is past the limit of {_MAX_IMAGE_BYTES:,} bytes for an image")
    try:
        writer.add(blob.whole())
    except BadData as error:
        raise placed(blob.name, error) from None


def copy_stack(stack: TiffStack, writer: ShardWriter) -> Bundle:
    _copy_image(stack.blob, writer)
    return _images_table([0])


def copy_images(images: Images, writer: ShardWriter) -> tuple[Bundle, list[str]]:
    """Also gives the files that do not decode. They are kept, as the other frames still serve."""
    arena, faults = Arena(), []
    for number in range(images.info.length):
        _copy_image(images.blobs([number])[0], writer)
        try:
            arena.clear()
            images.select([number]).decode(arena)
        except BadData as error:
            faults.append(str(error))
        beat()
    return _images_table(images.info.numbers), faults


def copy_levels(flow: Decoder, bound: float, writer: ShardWriter) -> Bundle:
    """Flow in pixels, as the levels that the loader makes of it."""
    for pair in np.arange(flow.info.length).reshape(-1, 2):
        for levels in whole_frames(flow, pair, 1):
            file = io.BytesIO()
            Image.fromarray(levels[..., 0]).save(file, "PNG", compress_level=3)
            writer.add(file.getvalue())
        beat()
    return _images_table(flow.info.numbers, flow_bound=bound)


def copy_video(video: Video, writer: ShardWriter) -> Bundle:
    for offset in range(0, video.blob.size, _BLOCK_BYTES):
        writer.add(video.blob.read(offset, _BLOCK_BYTES))
        beat()
    facts = {"kind": "video", "index_maker": _INDEX_MAKER, "track": video.track}
    return Bundle(facts, {"index": video.index.tobytes()})


class PackedVideo(Video):
    """FFmpeg reads it in place, once the blocks that it will need have been checked."""

    def __init__(self, name: str, shard: ShardReader, pieces: NDArray[Any], table: Bundle) -> None:
        self._shard = shard
        self._pieces = pieces
        self._starts = (pieces["offset"] - pieces["offset"][0]).astype(np.int64)
        self._checked = np.zeros(len(pieces), bool)
        index = None
        if table.facts.get("index_maker") == _INDEX_MAKER:
            index = VideoIndex.frombytes(bytes(table.sections["index"]))
        start, stop = int(pieces["offset"][0]), int(pieces["offset"][-1] + pieces["size"][-1])
        with self._blaming_damage():
            super().__init__(shard.blob.part(start, stop, name), index)
            if index is not None and self.track != table.facts.get("track", 0):
                self.close()  # The release that packed it chose another track.
                super().__init__(self.blob)

    @contextmanager
    def _blaming_damage(self) -> Iterator[None]:
        """On its way to a packet, FFmpeg may trip over a block that no frame needs."""
        try:
            yield
        except BadData:
            self._check(~self._checked)
            raise

    def _check(self, blocks: NDArray[np.bool_]) -> None:
        for block in np.flatnonzero(blocks & ~self._checked).tolist():
            self._shard.read(self._pieces[block : block + 1])
        self._checked |= blocks

    def _blocks(self, numbers: Sequence[int]) -> NDArray[np.bool_]:
        """Those with the container's own tables, and with the packets for these frames."""
        needed = np.ones(len(self._pieces), bool)
        positions = self.index.packets["position"]
        known = np.flatnonzero(positions >= 0)
        if len(known) and (np.diff(positions[known]) >= 0).all():
            blocks = np.searchsorted(self._starts, positions[known], side="right") - 1
            needed[blocks[0] + 1 : blocks[-1]] = False
            rows = self.index.frames[list(numbers)]
            firsts = np.searchsorted(known, rows["key"], side="right") - 1
            afters = np.searchsorted(known, rows["last"], side="right")
            for first, after in set(zip(firsts.tolist(), afters.tolist(), strict=True)):
                needed[blocks[max(first, 0)] : blocks[min(after, len(known) - 1)] + 1] = True
        return needed

    def prefetch(self, numbers: Sequence[int]) -> None:
        self._shard.prefetch(self._pieces[self._blocks(numbers)])

    def frames(self, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        self._check(self._blocks(numbers))
        with self._blaming_damage():
            yield from super().frames(numbers)

    def coded(self, numbers: Sequence[int], codecs: Container[str]) -> Coded | None:
        self._check(self._blocks(numbers))
        return super().coded(numbers, codecs)

    def _from_start(self, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        # This counts frames, so one that was lost anywhere would shift the rest.
        self._check(~self._checked)
        return super()._from_start(numbers)
