"""LitData + torchcodec, on chunks of LitData's own format."""

import os
import tempfile
from collections.abc import Generator

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"

from litdata import StreamingDataset
from litdata.streaming import Cache

from bench import sharded
from bench.peers import _streamed
from bench.workloads import Batch, Setup


def stream(setup: Setup) -> Generator[Batch, None, None]:
    with tempfile.TemporaryDirectory() as folder:
        chunks = Cache(folder, chunk_size=len(setup.paths()) // len(sharded.shards(setup)))
        for index, clip in enumerate(setup.paths()):
            files = {name: file.read_bytes() for name, file in sharded.files_of(clip).items()}
            chunks[index] = {"__key__": clip.stem, **files}
        chunks.done()
        chunks.merge()
        samples = StreamingDataset(folder, shuffle=True)
        yield from _streamed.stream_with(lambda: samples, setup)
