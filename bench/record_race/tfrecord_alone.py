"""The `tfrecord` package in the trainer's own process, which spares it any copy between processes.

It verifies no checksum, and reads in order into a shuffle buffer.
"""

from collections.abc import Generator, Iterator
from itertools import cycle

from tfrecord import iterator_utils, reader

from bench.record_race._shared import Sample, normalised, video_sample
from bench.record_race.work import SHARDS, Setup
from bench.workloads import Batch

_SHUFFLE_BUFFER = 64


def samples(setup: Setup, share: tuple[int, int] | None = None) -> Iterator[Sample]:
    """Endless. `share` is a worker's number, and the count of workers."""
    features = (
        record
        for path in cycle(map(setup.shard, range(SHARDS)))
        for record in reader.tfrecord_loader(path, f"{path}.idx", shard=share)
    )
    return map(video_sample, iterator_utils.shuffle_iterator(features, _SHUFFLE_BUFFER))


def stream(setup: Setup) -> Generator[Batch, None, None]:
    yield from normalised(samples(setup), setup)
