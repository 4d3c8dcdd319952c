"""DistributedDataParallel with gloo, as two nodes on loopback."""

import os
import subprocess
import sys
import textwrap

import pytest
from support.ddp import ON_LOOPBACK, VARIABLES, check_two_ranks
from support.loading import python_command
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


def run_to_the_end(nodes):
    try:
        assert [node.wait(280) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
            node.wait()


def test_two_nodes_train_one_model_and_evaluate_each_video_once(dataset, tmp_path):
    """Each rank has the variables that torchrun would give it."""
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    variables = os.environ | ON_LOOPBACK | job | {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    command = python_command(SCRIPT, dataset, tmp_path)
    run_to_the_end([subprocess.Popen(command, env=variables | {"RANK": rank}) for rank in "01"])
    check_two_ranks(tmp_path)


def test_so_they_do_under_torchrun(dataset, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(textwrap.dedent(SCRIPT))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    commands = [[*torchrun, f"--node-rank={node}", script, dataset, tmp_path] for node in (0, 1)]
    run_to_the_end([subprocess.Popen(each, env=os.environ | VARIABLES) for each in commands])
    check_two_ranks(tmp_path)
