"""WebDataset + torchcodec, with shuffled shards and a shuffle buffer."""

from collections.abc import Generator

import webdataset

from bench import sharded
from bench.peers import _streamed
from bench.workloads import Batch, Setup


def stream(setup: Setup) -> Generator[Batch, None, None]:
    urls = list(map(str, sharded.shards(setup)))
    # The data set is small, so it repeats before the buffer, which then stays full.
    samples = webdataset.WebDataset(urls, shardshuffle=len(urls)).repeat()
    shuffled = webdataset.DataPipeline(samples, webdataset.shuffle(16, initial=16))
    return _streamed.stream_with(lambda: shuffled, setup)
