"""DistributedDataParallel under Ray Train, on a private cluster on loopback."""

import os
import subprocess
import tempfile

import pytest
from support.ddp import VARIABLES, check_two_ranks
from support.loading import python_command
from support.proc_load import free_port

pytestmark = [pytest.mark.standin, pytest.mark.slow, pytest.mark.timeout(400)]

SCRIPT = """
    import ray
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer
    from support.ddp import train_and_evaluate

    dataset, results, scratch = sys.argv[1:]
    ray.init(
        address="local",
        num_cpus=3,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=100 << 20,
        _temp_dir=scratch,
    )
    try:
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        TorchTrainer(
            lambda: train_and_evaluate(dataset, results),
            scaling_config=ScalingConfig(num_workers=2),
            torch_config=TorchConfig(backend="gloo"),
            run_config=RunConfig(storage_path=results),
        ).fit()
    finally:
        ray.shutdown()
"""


def test_two_workers_train_one_model_and_evaluate_each_video_once(dataset, tmp_path):
    # Without this file Ray asks the clouds' metadata servers where it runs, even with usage
    # statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    environment = os.environ | {
        "HOME": str(tmp_path),
        **VARIABLES,
        "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{free_port()}",  # not another Ray's dashboard
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray on loopback
        "RAY_memory_monitor_refresh_ms": "0",
        "RAY_raylet_start_wait_time_s": "120",
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",
    }
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:  # short enough for socket paths
        command = python_command(SCRIPT, dataset, tmp_path, scratch)
        subprocess.run(command, env=environment, check=True, timeout=380)
    check_two_ranks(tmp_path)
