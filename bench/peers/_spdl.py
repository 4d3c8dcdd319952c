"""Runs a reader in the threads of an SPDL pipeline."""

from collections.abc import Generator

from spdl.pipeline import PipelineBuilder

from bench.peers._pixels import Reader, batches
from bench.workloads import Batch, Setup, draw_jobs


def stream_with(read: Reader, setup: Setup) -> Generator[Batch, None, None]:
    pipeline = (
        PipelineBuilder()
        .add_source(draw_jobs(setup))
        .pipe(lambda job: (job, read(job, setup.workload)), concurrency=setup.workers)
        .add_sink(2 * setup.workers)
        .build(num_threads=setup.workers, max_failures=0)
    )
    with pipeline.auto_stop():
        yield from batches(pipeline.get_iterator(timeout=60), setup)
