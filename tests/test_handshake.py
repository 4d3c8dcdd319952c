"""Each wait of the handshake is needed: with slow streams, leaving one out corrupts a batch."""

import numpy as np
import pytest
from standin.calls import allocate, call, download, new_stream, stalled, use_device
from support.loading import load, make_loader, on_host
from support.sabotage import leave_out, log_rendered
from support.sources import Numbers, OnArrival, is_whole

import gpuload
from gpuload import transforms as T
from gpuload._channel import lease
from gpuload._channel.reader_thread import ReaderThread

pytestmark = pytest.mark.standin


def wrong_batches(dataset, wait=None, **options):
    """How many of ten batches differ from the CPU's."""
    clips = gpuload.Clips(dataset, frames=[0, 5])
    expected = load(clips, transforms=[T.CenterCrop(16)])
    clips.fault = wait and OnArrival(leave_out, wait)
    batches = load(clips, transforms=[T.CenterCrop(16)], device="cuda", **options)
    pairs = zip(batches, expected, strict=True)
    return sum(not np.allclose(a["rgb"], b["rgb"], atol=1e-3) for a, b in pairs)


@pytest.mark.parametrize(
    "wait, slow",
    [
        ("kernel waits for upload", "delay_upload_ms"),
        ("copy waits for kernel", "delay_kernel_ms"),
        ("copy_finished waits for copy", "delay_copy_ms"),
    ],
)
def test_waits_in_the_loader(dataset, switches, wait, slow):
    switches(**{slow: 100})
    assert wrong_batches(dataset) == 0
    assert wrong_batches(dataset, wait) > 0


def read_late(monkeypatch, leave_out_the_wait):
    """What a stalled stream finds in the first batch, after the trainer has moved on."""
    use_device()
    if leave_out_the_wait:
        monkeypatch.setattr(lease, "_release_after", lambda memory, streams, released: released())
    stream, scratch = new_stream(), allocate(256)
    # Sample 0 comes only once, so the next epoch cannot put it back.
    with make_loader(Numbers(), device="cuda", order=lambda e: range(min(e, 1), 12)) as loader:
        batches = iter(loader)
        with stalled(stream):
            view = next(batches)["data"]
            gpuload.record_stream(view, stream)
            call("cuMemcpyDtoDAsync", scratch, view._address, 256, stream)
            del view
            assert sum(1 for _ in batches) == 11
        call("cuStreamSynchronize", stream)
    return set(np.frombuffer(download(scratch, 256), np.int32).tolist())


def test_calc_finished_waits_for_the_trainers_stream(monkeypatch):
    assert read_late(monkeypatch, leave_out_the_wait=False) == {0}
    assert read_late(monkeypatch, leave_out_the_wait=True) != {0}


def test_the_loader_waits_for_calc_finished(monkeypatch, device):
    def all_whole():
        with make_loader(Numbers(), device=device) as loader:
            return all(is_whole(on_host(batch)) for batch in list(loader))

    assert all_whole()
    handle = ReaderThread._handle_slots

    def offer_at_once(thread, message):
        handle(thread, message)
        if hasattr(message, "slot") and message.position.epoch == 0:
            thread._ring.offer(message.slot)

    monkeypatch.setattr(ReaderThread, "_handle_slots", offer_at_once)
    monkeypatch.setattr(ReaderThread, "offer", lambda thread, slot: None)
    monkeypatch.setattr(ReaderThread, "grow", lambda thread, slots: None)
    assert not all_whole()


def test_upload_kernel_and_copy_of_successive_batches_overlap(dataset, switches, tmp_path):
    """The first batch's copy is held back, and two more are uploaded and rendered meanwhile."""
    switches(delay_copy_ms=1500)
    clips = gpuload.Clips(dataset, frames=[0])
    clips.fault = OnArrival(log_rendered, str(tmp_path / "log"))
    with make_loader(clips, device="cuda") as loader:
        next(iter(loader))
    assert (tmp_path / "log").read_text().split()[0] == "3"
