"""How a loader finds its rank and its GPU, and the documented use of `order=`."""

import json
from collections import Counter
from types import SimpleNamespace

import pytest
import standin
from support.loading import assert_same, joined, load, make_loader, on_host, run_python
from support.manual import code_by_heading

import gpuload
from gpuload._base.ranks import find_rank


@pytest.fixture
def clips(dataset):
    return gpuload.Clips(dataset, frames=[0])


def indices(loader):
    with loader:
        batches = [on_host(batch) for batch in loader]
    return [index for batch in batches for index in batch["index"][batch["valid"]].tolist()]


def test_torchruns_variables_are_read_at_first_use(clips, variables):
    loader = make_loader(clips)
    variables(RANK=1, WORLD_SIZE=3)
    assert len(loader) == 4
    assert indices(loader) == [1, 4, 7]


def test_arguments_come_before_variables(clips, variables):
    variables(RANK=1, WORLD_SIZE=3)
    assert indices(make_loader(clips, rank=3, world_size=5)) == [3, 8]
    assert len(make_loader(clips, world_size=1)) == 10


@pytest.mark.standin
def test_a_process_group_comes_between_arguments_and_variables(dataset, variables):
    script = """
        import gpuload
        import torch.distributed as dist
        from support.loading import make_loader
        from torch.testing._internal.distributed.fake_pg import FakeStore

        clips = gpuload.Clips(sys.argv[1], frames=[0])
        loaders = make_loader(clips), make_loader(clips, rank=0, world_size=4)
        dist.init_process_group("fake", store=FakeStore(), rank=3, world_size=5)
        print([[batch["index"].item() for batch in loader] for loader in loaders])
    """
    variables(RANK=0, WORLD_SIZE=2)
    assert json.loads(run_python(script, dataset)) == [[3, 8], [0, 4, 8]]


@pytest.mark.parametrize(
    "given",
    [
        {"SLURM_STEP_NUM_TASKS": 2, "SLURM_PROCID": 0},
        {"SLURM_PROCID": 1},
        {"OMPI_COMM_WORLD_SIZE": 2},
        {"PMI_SIZE": 2},
    ],
)
def test_one_of_several_tasks_must_say_whether_they_share_the_data(clips, variables, given):
    variables(**given)
    loader = make_loader(clips)
    assert len(loader) == 10  # the process group may still be to come
    with pytest.raises(gpuload.LoaderError, match=f"{next(iter(given))}=.*world_size=1"):
        next(iter(loader))
    assert find_rank(1, 2)[:2] == (1, 2)
    assert find_rank(None, 1)[:2] == (0, 1)
    variables(RANK=1, WORLD_SIZE=2)
    assert find_rank()[:2] == (1, 2)


def test_a_slurm_jobs_own_script_is_one_process(variables):
    variables(SLURM_NTASKS=4, SLURM_PROCID=0)
    assert find_rank()[:2] == (0, 1)


def test_a_look_before_the_launch_does_not_fix_the_rank(clips, variables):
    loader = make_loader(clips)
    next(iter(loader))
    variables(RANK=1, WORLD_SIZE=3)
    assert indices(loader) == [1, 4, 7]


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ({"RANK": "one", "WORLD_SIZE": 2}, {}, "RANK must be a whole number, not 'one'"),
        ({"RANK": 2, "WORLD_SIZE": 2}, {}, "rank 2 does not fit world size 2"),
        ({}, {"world_size": 2}, "pass both rank= and world_size="),
        ({}, {"rank": 1}, "pass both rank= and world_size="),
    ],
)
def test_a_rank_that_makes_no_sense_is_an_error(clips, variables, given, options, message):
    variables(**given)
    with pytest.raises(gpuload.LoaderError, match=message):
        len(make_loader(clips, **options))


@pytest.mark.standin
@pytest.mark.parametrize(
    ("given", "chosen", "ordinal"),
    [
        ({"LOCAL_RANK": "1", "RANK": "2"}, "auto", 1),
        ({"LOCAL_RANK": "0", "RANK": "3"}, "cuda", 0),
        ({"RANK": "3"}, "cuda", 1),
        ({"LOCAL_RANK": "1", "RANK": "1"}, "cuda:0", 0),
        ({"LOCAL_RANK": "1", "RANK": "1", "CUDA_VISIBLE_DEVICES": "1"}, "auto", 0),
        ({"LOCAL_RANK": "0", "RANK": "0", "CUDA_DEVICE": "1"}, "auto", 1),
    ],
)
def test_each_rank_gets_its_batches_on_its_own_gpu(dataset, given, chosen, ordinal):
    script = """
        import os
        import gpuload
        from support.loading import make_loader

        if "CUDA_DEVICE" in os.environ:
            import pycuda.autoinit
        with make_loader(gpuload.Clips(sys.argv[1], frames=[0]), device=sys.argv[2]) as loader:
            batch = next(iter(loader))
            print(loader.device, batch["rgb"].__dlpack_device__()[1], batch["index"].item())
            print(loader.stats()["transfer"])
    """
    environment = standin.environment() | given | {"WORLD_SIZE": "4"}
    assert run_python(script, dataset, chosen, env=environment).splitlines() == [
        f"cuda:{ordinal} {ordinal} {given['RANK']}",
        "CUDA IPC, same GPU",
    ]


def test_the_manuals_class_balanced_sampling_shards_and_resumes(dataset):
    example = code_by_heading("distributed.md")["Class-balanced sampling"]
    labels = [0] * 8 + [1] * 2
    clips = gpuload.Clips(sorted(dataset.glob("*/*")), labels=labels, frames=gpuload.Segments(4))
    names = {"gpuload": SimpleNamespace(Loader=make_loader), "clips": clips}
    exec(example, names)

    with names["loader"] as loader:
        batches, states = zip(*((on_host(b), loader.state_dict()) for b in loader), strict=True)
        following = joined([on_host(batch) for batch in loader])
        loader.load_state_dict(states[1])
        assert_same([on_host(batch) for batch in loader], batches[2:])
    whole = joined(batches)
    assert Counter(whole["label"].tolist()) == Counter(following["label"].tolist()) == {0: 5, 1: 5}
    assert whole["index"].tolist() != following["index"].tolist()
    assert len({clip.tobytes() for clip in whole["rgb"]}) == 10

    shares = [load(clips, order=names["balanced"], rank=rank, world_size=2) for rank in (0, 1)]
    assert_same([joined(step) for step in zip(*shares, strict=True)], batches)
