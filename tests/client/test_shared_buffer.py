"""`SharedBuffer`, with a producer in another process."""

import functools
import subprocess

import numpy as np
import pytest
import torch
from support.loading import on_host, to_numpy
from support.processes import script

import gpuload
from gpuload._base.processes import ProcessWatch
from gpuload._channel.slot_writer import SlotWriter

ATTACH = """
    import numpy as np, gpuload, pytest
    writer = gpuload.SharedBuffer.attach(sys.argv[1], device=sys.argv[2])
"""


def producer(buffer, body, device="auto", **options):
    return script(ATTACH + body, buffer.address, device, **options)


def make_buffer(shape, dtype="float32", device="cpu", **options):
    return gpuload.SharedBuffer(shape, dtype, device=device, **{"framework": "dlpack", **options})


@pytest.mark.parametrize("writer_device", ["auto", "cpu"])
def test_host_arrays_arrive_in_order_and_stay_while_held(device, writer_device):
    body = """
    with writer:
        wide = np.empty((4, 12), np.float32)
        for number in range(9):
            wide[:] = np.arange(12) + number
            writer.put(wide[: number % 5, ::2])
    """
    with (
        make_buffer((4, 6), device=device) as buffer,
        producer(buffer, body, writer_device) as process,
    ):
        held = list(buffer)
        assert process.wait() == 0
        assert list(buffer) == []
    assert len(held) == 9
    for number, array in enumerate(held):
        expected = np.tile(np.arange(0, 12, 2, dtype=np.float32) + number, (number % 5, 1))
        np.testing.assert_array_equal(to_numpy(array), expected, strict=True)


def test_dicts_from_torch_to_torch():
    body = """
    import torch
    with writer:
        x = torch.arange(6, dtype=torch.bfloat16).reshape(3, 2).requires_grad_()
        writer.put({"x": x.T, "mask": np.array([True, False]), "step": np.int64(7)})
    """
    shapes = {"x": ((2, 3), torch.bfloat16), "mask": (4, bool), "step": ((), "int64")}
    with make_buffer(shapes, framework="torch") as buffer, producer(buffer, body):
        (batch,) = buffer
    assert batch["x"].dtype == torch.bfloat16
    assert {name: tensor.tolist() for name, tensor in batch.items()} == {
        "x": [[0, 2, 4], [1, 3, 5]],
        "mask": [True, False],
        "step": 7,
    }


@pytest.mark.standin
@pytest.mark.parametrize("no_peer", [0, 1])
def test_device_arrays_from_another_gpu(device, switches, no_peer):
    """One comes by DLPack from a loader, and one by the CUDA array interface from PyCUDA."""
    body = """
    from pycuda import driver, gpuarray
    from support.loading import make_loader
    from support.sources import Numbers

    driver.init()
    context = driver.Device(1).make_context()
    with writer, make_loader(Numbers(6), batch_size=2, device="cuda:1") as loader:
        for batch in loader:
            index = gpuarray.to_gpu(batch["index"])
            writer.put({"data": batch["data"], "index": index})
        with pytest.raises(ValueError, match="must be contiguous"):
            writer.put({"data": gpuarray.to_gpu(np.zeros((2, 128), "i4"))[:, ::2], "index": index})
    context.pop()
    """
    switches(no_peer=no_peer, delay_ms=2)
    shapes = {"data": ((2, 64), "int32"), "index": (2, "int64")}
    with make_buffer(shapes, device=device) as buffer, producer(buffer, body, "cuda:1") as process:
        batches = list(map(on_host, buffer))
        assert process.wait() == 0
    assert [batch["index"].tolist() for batch in batches] == [[0, 1], [2, 3], [4, 5]]
    assert all((batch["index"] == batch["data"].T).all() for batch in batches)


def test_a_wrong_array_is_refused_and_the_buffer_goes_on():
    with make_buffer((2, 3)) as buffer:
        with gpuload.SharedBuffer.attach(buffer.address) as writer:
            for shape in [(3, 3), (2, 2), (6,), (2, 3, 1)]:
                with pytest.raises(ValueError, match=r"must have shape \(2, 3\)"):
                    writer.put(np.zeros(shape, np.float32))
            with pytest.raises(TypeError, match="must have dtype float32, not float64"):
                writer.put(np.zeros((2, 3)))
            with pytest.raises(gpuload.LoaderError, match="has a writer already"):
                gpuload.SharedBuffer.attach(buffer.address)
            writer.put(np.ones((2, 3), np.float32))
        assert [to_numpy(array).sum() for array in buffer] == [6]
        with pytest.raises(gpuload.LoaderError, match="closed"):
            writer.put(np.ones((2, 3), np.float32))


@pytest.mark.parametrize(
    "ending, message",
    [
        ("import os; input(); os.kill(os.getpid(), 9)", "has died"),
        ("with writer: 1 / 0", "the writer failed: ZeroDivisionError"),
        ("del writer; input()", r"dropped without close\(\)"),
    ],
)
def test_a_writer_that_ends_badly_is_an_error_after_its_arrays(device, ending, message):
    body = f"    writer.put(np.ones(2, np.float32))\n    {ending}"
    with (
        make_buffer(2, device=device) as buffer,
        producer(buffer, body, stderr=subprocess.DEVNULL) as process,
    ):
        assert to_numpy(next(buffer)).tolist() == [1, 1]
        process.communicate("\n")
        with pytest.raises(gpuload.LoaderError, match=message):
            next(buffer)


READER = """
    import gpuload, standin
    from support import on_real_gpu
    from support.loading import wait_until

    buffer = gpuload.SharedBuffer(2, device=sys.argv[1], framework="dlpack")
    print(buffer.address, flush=True)
    input()
    buffer.close()
    wait_until(lambda: on_real_gpu() or not standin.live()["allocations"])
"""


@pytest.mark.parametrize("ending, message", [("close", "has closed"), ("kill", "has died")])
def test_a_reader_that_ends_is_an_error_for_the_writer(device, ending, message):
    with script(READER, device) as reader:
        writer = gpuload.SharedBuffer.attach(reader.stdout.readline().strip())
        writer.put(np.ones(2, np.float32))
        if ending == "kill":
            reader.kill()
        else:
            print(file=reader.stdin, flush=True)
        with pytest.raises(gpuload.LoaderError, match=message):
            for _ in range(3):
                writer.put(np.ones(2, np.float32))
        assert reader.wait() == (-9 if ending == "kill" else 0)


def before_each(monkeypatch, owner, name, action):
    real = getattr(owner, name)

    def preceded(*arguments):
        action()
        return real(*arguments)

    monkeypatch.setattr(owner, name, preceded)


def test_a_reader_that_dies_before_its_slot_is_opened_is_said_to_have_died(device, monkeypatch):
    with script(READER, device) as reader:
        before_each(monkeypatch, SlotWriter, "handle", lambda: (reader.kill(), reader.wait()))
        with (
            gpuload.SharedBuffer.attach(reader.stdout.readline().strip()) as writer,
            pytest.raises(gpuload.LoaderError, match=f"process {reader.pid}, has died"),
        ):
            writer.put(np.ones(2, np.float32))


def test_a_reader_that_closes_before_its_slot_is_opened_is_said_to_have_closed(monkeypatch):
    buffer = gpuload.SharedBuffer(2, device="cpu")
    before_each(monkeypatch, SlotWriter, "handle", buffer.close)
    with (
        gpuload.SharedBuffer.attach(buffer.address) as writer,
        pytest.raises(gpuload.LoaderError, match="the reader has closed"),
    ):
        writer.put(np.ones(2, np.float32))


def test_a_reader_that_closes_and_exits_at_once_is_not_said_to_have_died(monkeypatch):
    with script(READER, "cpu") as reader:
        writer = gpuload.SharedBuffer.attach(reader.stdout.readline().strip())
        before_each(
            monkeypatch, ProcessWatch, "alive", functools.cache(lambda: reader.communicate("\n"))
        )
        with pytest.raises(gpuload.LoaderError, match="the reader has closed"):
            writer.put(np.ones(2, np.float32))
        assert reader.returncode == 0


def test_waiting_for_the_other_side_ends():
    with (
        make_buffer(2, timeout=0.3) as buffer,
        pytest.raises(gpuload.LoaderError, match="no writer"),
    ):
        next(buffer)
    with pytest.raises(gpuload.LoaderError, match="is closed or another user's"):
        gpuload.SharedBuffer.attach(buffer.address, timeout=0.3)
    with pytest.raises(ValueError, match=r"\.address of a SharedBuffer"):
        gpuload.SharedBuffer.attach("loader.sock")
