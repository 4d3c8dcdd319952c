"""The CUDA kernels are compared with the CPU's before they draw a batch."""

from types import SimpleNamespace

import pytest
from support.loading import assert_same, load, make_loader, on_host
from support.serving import connect, server

import gpuload
from gpuload import transforms as T
from gpuload._devices import cuda_kernels, cuda_mix
from gpuload._devices.cuda_driver import Context, call
from gpuload._plan import records
from gpuload._server import kernel_check

CLIPS = "gpuload.Synthetic(4, frames=2, size=(24, 32))"
OPTIONS = {"transforms": [T.RandomResizedCrop(16)], "batch_size": 2}


def test_the_kernels_pass_and_every_one_is_launched(monkeypatch):
    launched = set()

    def note(name, function, *arguments):
        launched.add(int(function))
        return call(name, function, *arguments)

    for module in cuda_kernels, cuda_mix:
        monkeypatch.setattr(module, "call", note)
    kernels = cuda_kernels.Kernels(Context(0))
    monkeypatch.setattr(kernel_check, "Kernels", lambda _: kernels)
    assert kernel_check.kernel_fault(Context(0), afresh=True) is None
    assert launched == set(map(int, [*kernels._functions.values(), kernels.mix]))


def test_every_kind_of_pass_is_reached():
    launches = []
    noting = SimpleNamespace(render=lambda launch, *_: launches.append(launch))
    for trial in kernel_check.trials():
        if not trial.name.startswith("mixing"):
            trial.queue(noting, 0, 0, None)
    stages = [stage for launch in launches if launch.passes for stage in launch.passes.stages]
    assert set().union(*(stage.kinds for stage in stages)) == set(range(records.BLUR_DOWN + 1))


@pytest.mark.standin
@pytest.mark.parametrize(
    ("fault", "cause", "options"),
    [
        ({"ignore_barrier": 2}, "the wide tile differs from the CPU's", {}),
        ({"fail_launch": 1}, "ILLEGAL_ADDRESS", {"decoder": "gpu", "loader_device": "cuda:1"}),
    ],
)
def test_wrong_kernels_draw_no_batch(unchecked_kernels, switches, fault, cause, options):
    switches(**fault)
    clips = gpuload.Synthetic(4, frames=2, size=(24, 32))
    with make_loader(clips, device="cuda", **OPTIONS, **options) as loader:
        with pytest.warns(gpuload.LoaderWarning, match=f"{cause}.*the CPU decodes") as seen:
            batches = list(loader)
        assert len(seen) == 1 and batches[0]["rgb"].__dlpack_device__() == (2, 0)
        assert_same(list(map(on_host, batches)), load(clips, **OPTIONS))


@pytest.mark.standin
def test_nor_for_any_trainer_of_a_broadcast(unchecked_kernels, switches, socket_path):
    switches(ignore_barrier=2)
    with (
        server(socket_path, "broadcast", f"make_loader({CLIPS}, device='cuda')", trainers=2),
        connect(socket_path, 0, "cuda") as first,
        connect(socket_path, 1, "cuda") as second,
    ):
        for stream in first, second:
            with pytest.warns(gpuload.LoaderWarning, match="fail their check"):
                assert_same([on_host(next(iter(stream)))], load(eval(CLIPS))[:1])


@pytest.mark.standin
def test_a_pass_is_remembered_for_its_card(unchecked_kernels, monkeypatch):
    checked = []
    monkeypatch.setattr(kernel_check, "_faults", lambda c: iter(checked.append(c.ordinal) or ()))
    for gpu in 0, 0, 1, 0, 1:
        kernel_check.kernel_fault(Context(gpu))
    monkeypatch.setattr(kernel_check, "image_for", lambda _: b"other kernels")
    kernel_check.kernel_fault(Context(0))
    assert checked == [0, 1, 0]
