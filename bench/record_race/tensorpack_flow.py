"""tensorpack's dataflow: each process reads the LMDB and decodes, and sends batches over ZeroMQ."""

import multiprocessing
from collections.abc import Generator

from tensorpack import dataflow
from tensorpack.utils import logger

from bench.record_race._shared import image_sample, normalised
from bench.record_race.work import Setup
from bench.workloads import Batch

_PIECE = 8  # samples in a message
_QUEUED_PIECES = 8


def stream(setup: Setup) -> Generator[Batch, None, None]:
    logger.setLevel("ERROR")
    multiprocessing.set_start_method("fork", force=True)
    flow = dataflow.LMDBSerializer.load(setup.lmdb, shuffle=True)
    flow = dataflow.MapData(flow, lambda record: list(image_sample(record)))
    flow = dataflow.BatchData(dataflow.RepeatedData(flow, -1), _PIECE)
    flow = dataflow.MultiProcessRunnerZMQ(flow, setup.workers, hwm=_QUEUED_PIECES)
    flow.reset_state()
    try:
        yield from normalised((s for piece in flow for s in zip(*piece, strict=True)), setup)
    finally:
        for process in flow._procs:
            process.terminate()
            process.join()
