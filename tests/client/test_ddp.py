"""DistributedDataParallel with gloo, under torchrun as two nodes on loopback."""

import os
import subprocess
import sys
import textwrap

import pytest
from support.ddp import VARIABLES, check_two_ranks
from support.proc_load import free_port

pytestmark = [pytest.mark.standin, pytest.mark.timeout(300)]

SCRIPT = """
    import sys
    import torch.distributed as dist
    from support.ddp import train_and_evaluate

    dist.init_process_group("gloo")
    train_and_evaluate(*sys.argv[1:])
    dist.barrier()
    dist.destroy_process_group()
"""


@pytest.mark.slow
def test_two_nodes_train_one_model_and_evaluate_each_video_once(dataset, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(textwrap.dedent(SCRIPT))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    environment = os.environ | VARIABLES
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={node}", script, dataset, tmp_path], env=environment
        )
        for node in (0, 1)
    ]
    try:
        assert [node.wait(280) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
            node.wait()
    check_two_ranks(tmp_path)
