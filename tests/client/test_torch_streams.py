"""Real torch's streams, allocator and graph captures.

Without a GPU they run on the stand-in, in a process of their own. torch has no kernel there but
`_sleep`, so every check is made on the host.
"""

import io
import subprocess
import sys
import threading

import pytest
import standin
import torch
from support import ROOT
from support.streams import BUSY_CYCLES, assert_all_whole, on_gpu, unordered

import gpuload


@pytest.mark.standin
def test_the_others_pass_on_the_stand_in():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:xdist", __file__]
    environment = standin.environment() | {"LD_PRELOAD": str(standin.RUNTIME)}
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def no_fence(monkeypatch):
    """The events on known streams must do their job alone, too."""
    monkeypatch.setattr("gpuload._channel.lease.Lease.follow_context", lambda *_: None)


def read_late(field, *, tell=lambda tensor, stream: None):
    """Each batch is read on a side stream, long after it has been dropped."""
    copies, side = [], torch.cuda.Stream()
    with on_gpu("torch") as loader:
        for batch in loader:
            tell(batch[field], side)
            with torch.cuda.stream(side):
                torch.cuda._sleep(BUSY_CYCLES)
                copies.append(batch[field].clone())
    torch.cuda.synchronize()
    return [copy.cpu() for copy in copies]


@pytest.mark.cuda_torch
@pytest.mark.parametrize("field", ["data", "index"])
def test_a_stream_that_nobody_names_reads_its_own_batch(field):
    assert_all_whole(read_late(field))


@pytest.mark.cuda_torch
@pytest.mark.parametrize("field", ["data", "index"])
def test_without_the_fence_it_would_not(field, no_fence):
    with pytest.raises(AssertionError):
        assert_all_whole(read_late(field))


@pytest.mark.cuda_torch
@pytest.mark.parametrize("tell", [gpuload.record_stream, lambda x, side: x.record_stream(side)])
def test_work_on_a_recorded_stream_holds_the_slot(tell, no_fence):
    assert_all_whole(read_late("data", tell=lambda tensor, side: tell(tensor[0, 5:], side)))


@pytest.mark.cuda_torch
@pytest.mark.parametrize(
    ("field", "side", "copy"),
    [("data", False, False), ("data", True, False), ("data", True, True), ("index", False, True)],
)
def test_work_on_the_current_stream_holds_the_memory(field, side, copy, no_fence):
    copies = []
    stream = torch.cuda.Stream() if side else torch.cuda.current_stream()
    with on_gpu("torch", copy=copy) as loader, torch.cuda.stream(stream):
        for batch in loader:
            torch.cuda._sleep(BUSY_CYCLES)
            copies.append(batch[field].clone())
    torch.cuda.synchronize()
    assert_all_whole([copy.cpu() for copy in copies])


@pytest.mark.cuda_torch
def test_batches_are_plain_tensors():
    with on_gpu("torch") as loader:
        batch = next(iter(loader))
    torch.save(batch, file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
    for name, tensor in batch.items():
        assert type(tensor) is torch.Tensor and tensor.is_cuda
        assert torch.equal(tensor.cpu(), saved[name])


@pytest.mark.alone
@pytest.mark.cuda_torch
@pytest.mark.parametrize("framework", ["torch", pytest.param("cupy", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("copy", [False, True])
def test_any_stream_may_read_a_batch_while_the_last_step_still_runs(framework, copy):
    side, step = torch.cuda.Stream(), torch.cuda.Event()
    with on_gpu(framework, copy=copy) as loader:
        batches = iter(loader)
        for index in range(7):
            torch.cuda._sleep((40 if index >= 4 else 5) * BUSY_CYCLES)
            step.record()
            batch = next(batches)
            with torch.cuda.stream(side):
                # By this interface the import waits for no stream, as one by DLPack would.
                seen = [torch.as_tensor(unordered(batch[k])).cpu() for k in ("data", "index")]
            # The first few start the loader and fill the allocators, and either may take longer.
            assert index < 4 or not step.query()
            assert all((values == index).all() for values in seen)
            torch.cuda.synchronize()


@pytest.mark.cuda_torch
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_another_thread_may_ask_for_batches_during_a_capture():
    with on_gpu("torch") as loader:
        batches = iter(loader)
        held = [next(batches) for _ in range(8)]
        del held[1:]
        asking = threading.Thread(target=lambda: held.extend(next(batches) for _ in range(2)))
        # The block raises at its end if the capture was broken.
        with torch.cuda.graph(torch.cuda.CUDAGraph(keep_graph=True)):
            asking.start()
            asking.join()
        assert [batch["index"].item() for batch in [*held, next(batches)]] == [0, 8, 9, 10]
