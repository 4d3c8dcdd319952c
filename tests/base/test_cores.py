"""How many workers a rank gets, and on which cores they run."""

import json
import os

import psutil
import pytest
from support.loading import make_loader, run_gpuload
from support.sources import Numbers

import gpuload
from gpuload._base import cores as cores_module
from gpuload._base.cores import rank_share, usable_cores
from gpuload._base.ranks import Rank
from gpuload._devices import affinity


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives this process and its launcher so many cores, and cgroups under `tmp_path`."""

    def describe(own, launchers):
        counts = {0: own, os.getppid(): launchers}
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(counts[pid])))

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(cores_module, "CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(cores_module, "OWN_CGROUPS", tmp_path / "own")
    return describe


def slurm(tasks, **more):
    return {f"SLURM_{name.upper()}": v for name, v in {"tasks_per_node": tasks, **more}.items()}


TORCHRUN = {"LOCAL_WORLD_SIZE": 8}
# The variables, the world size, the GPUs, this rank's cores and its parent's; workers, and why.
JOBS = {
    "one process": ({}, 1, 8, 96, 96, 96, "only rank"),
    "torchrun": (TORCHRUN, 32, 8, 96, 96, 12, "LOCAL_WORLD_SIZE"),
    "torchrun, bound to a NUMA node": (TORCHRUN, 8, 8, 48, 96, 12, "96 cores shared by 8"),
    "torchrun, bound to its own cores": (TORCHRUN, 8, 8, 12, 96, 12, "96 cores shared by 8"),
    "torchrun, bound to a few cores": (TORCHRUN, 8, 8, 4, 96, 4, "bound to"),
    "torchrun under taskset": (TORCHRUN, 8, 8, 16, 16, 2, "16 cores shared by 8"),
    "torchrun in one task": (TORCHRUN | slurm("1(x4)", cpus_on_node=96), 32, 8, 48, 48, 6, "48"),
    "more ranks than cores": (TORCHRUN, 8, 8, 4, 4, 1, "4 cores"),
    "Lightning": ({}, 32, 8, 96, 96, 12, "visible GPU"),
    "Lightning on two of the GPUs": ({}, 2, 8, 96, 96, 48, "2 ranks"),
    "batches on the CPU": ({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, 32, 0, 96, 96, 24, "visible GPU"),
    "no GPU": ({}, 4, 0, 96, 96, 24, "set LOCAL_WORLD_SIZE"),
    "Lightning under srun": (slurm("8(x4)"), 32, 1, 96, 96, 12, "SLURM_TASKS_PER_NODE"),
    "srun -c12": (slurm("8(x4)", cpus_per_task=12), 32, 1, 12, 12, 12, "96 cores shared by 8"),
    "srun -c12, unbound": (slurm("8", cpus_per_task=12), 8, 8, 96, 96, 12, "8 ranks"),
    "srun --cpus-per-gpu": (slurm("4", cpus_on_node=48), 4, 1, 12, 12, 12, "48 cores"),
    "a full node of uneven ones": (slurm("8(x3),4", nodeid=2), 28, 8, 96, 96, 12, "8 ranks"),
    "the last of uneven nodes": (slurm("8(x3),4", nodeid=3), 28, 8, 96, 96, 24, "4 ranks"),
    "a task that spawns the ranks": (slurm("1(x4)"), 32, 8, 96, 96, 12, "8 ranks"),
    "unrelated tasks": (slurm("4", step_num_tasks=4), 1, 8, 96, 96, 24, "4 ranks"),
    "sbatch -n8 with no srun": (slurm("8", ntasks=8), 1, 1, 8, 8, 8, "only rank"),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_ranks_share_of_the_cores(machine, variables, job):
    given, world_size, gpus, own, launchers, workers, reason = JOBS[job]
    machine(own, launchers)
    variables(**given)
    share = rank_share(Rank(0, world_size, 0, world_size), gpus)
    assert share.cores == workers
    assert reason in share.reason


def test_the_ranks_share_a_quota(machine, variables, tmp_path):
    machine(12, 96)
    variables(**TORCHRUN)
    write_tree(tmp_path, {"own": "0::/", "cgroup/cpu.max": "2400000 100000"})
    assert rank_share(Rank()).cores == 3


@pytest.mark.parametrize("text", ["eight", "8(x)", "0", "8,,4"])
def test_a_task_list_that_makes_no_sense_is_named(variables, text):
    variables(SLURM_TASKS_PER_NODE=text)
    with pytest.raises(gpuload.LoaderError, match="SLURM_TASKS_PER_NODE must look like"):
        rank_share(Rank(0, 8, 0, 8))


@pytest.mark.parametrize(
    ("given", "device", "workers"),
    [
        ({"LOCAL_WORLD_SIZE": 2}, "cpu", 3),
        ({"WORLD_SIZE": 3}, "cpu", 2),
        (slurm("2(x8)"), "cpu", 3),
        pytest.param({}, "cuda", 3, marks=pytest.mark.standin),  # which has two GPUs
    ],
)
def test_a_loader_starts_that_many_workers(machine, variables, given, device, workers):
    machine(7, 7)
    variables(**{"RANK": 0, "WORLD_SIZE": 16, **given})
    with make_loader(Numbers(), device=device, num_workers=None) as loader:
        next(iter(loader))
        (fork_server,) = psutil.Process(loader.pid).children()
        assert len(fork_server.children()) == workers


def test_the_commands_show_the_count_and_its_reason(dataset, variables):
    own = usable_cores()
    variables(**slurm("8(x4)", cpus_per_task=own, step_num_tasks=32))
    reason = f"{8 * own} cores shared by 8 ranks on this machine, from SLURM_TASKS_PER_NODE"
    doctor = run_gpuload("doctor", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert f"{own} by default: {reason}" in doctor.stdout
    report = json.loads(
        run_gpuload("bench", dataset, "--seconds=.1", "--device=cpu", "--json").stdout
    )
    assert (report["workers"], report["workers_reason"]) == (own, reason)


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        (None, {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/box", {"pod/cpu.max": "200000 50000", "pod/box/cpu.max": "800000 100000"}, 4),
        ("0::/pod/box", {"pod/other/cpu.max": "100000 100000"}, 16),
        ("4:cpu,cpuacct:/job\n3:cpuset:/", version_1("cpu,cpuacct/job", 500000), 5),
        ("4:cpu,cpuacct:/job", version_1("cpu,cpuacct/job", -1), 16),
        # In a container the host's path is named, but only its own group is mounted.
        ("4:cpu:/docker/abc", version_1("cpu", 200000), 2),
    ],
)
def test_usable_cores_obey_affinity_and_every_cgroup(tmp_path, machine, own, files, cores):
    machine(16, 16)
    write_tree(tmp_path / "cgroup", files)
    write_tree(tmp_path, {"own": own} if own else {})
    assert usable_cores() == cores


@pytest.fixture
def numa(tmp_path, monkeypatch):
    """Gives the two GPUs these lists of local cores, in a sysfs of our own."""
    from cuda.bindings import driver

    def describe(*lists):
        driver.cuInit(0)
        for gpu, cores in enumerate(lists):
            bus = driver.cuDeviceGetPCIBusId(16, gpu)[1].split(b"\0")[0].decode().lower()
            write_tree(tmp_path, {f"{bus}/local_cpulist": cores})

    monkeypatch.setattr(affinity, "PCI_DEVICES", tmp_path)
    return describe


@pytest.mark.standin
@pytest.mark.parametrize(
    ("lists", "allowed", "workers", "near"),
    [
        (("0-1,4-5", "2-3,6,7"), range(8), 4, (2, 3, 6, 7)),
        (("0-3", "4-7"), range(6), 2, (4, 5)),
        (("0-3", "4-7"), range(8), 5, ()),
        (("0-3", "4-7"), range(4), 1, ()),
        (("0-3", "0-3"), range(8), 2, (0, 1, 2, 3)),
        (("0-3", "0-3"), range(8), 3, ()),
        (("0-7", "0-7"), range(8), 1, ()),
        (("", ""), range(8), 1, ()),
        ((), range(8), 1, ()),
    ],
)
def test_workers_stay_near_their_gpu_if_they_fit(numa, monkeypatch, lists, allowed, workers, near):
    numa(*lists)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(allowed))
    assert affinity.cores_near(1, workers, local_ranks=2) == near


@pytest.mark.standin
def test_the_loader_and_its_workers_run_on_those_cores(dataset, numa, variables):
    allowed = sorted(os.sched_getaffinity(0))
    numa(str(allowed[0]), str(allowed[-1]))
    variables(RANK=1, WORLD_SIZE=2, LOCAL_RANK=1)
    with make_loader(gpuload.Clips(dataset, frames=[0]), device="cuda") as loader:
        next(iter(loader))
        process = psutil.Process(loader.pid)
        for member in (process, *process.children(recursive=True)):
            assert member.cpu_affinity() == allowed[-1:]
    assert sorted(os.sched_getaffinity(0)) == allowed
