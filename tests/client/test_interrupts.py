"""Ctrl-C at each moment at which Python can raise it: when a function starts, or a C call ends."""

import dis
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.loading import make_loader, on_host
from support.serving import connect, server
from support.sources import Numbers, is_whole

import gpuload

PACKAGE = os.path.dirname(gpuload.__file__)


def interrupted(action, moment):
    """Whether `action` lasted until that moment. Its caller's own moments do not count."""
    moments = itertools.count()

    def watch(frame, event, _):
        ours = frame.f_code.co_filename.startswith(PACKAGE)
        # Closing a generator is reported as a call, but Python looks for no signal there.
        starts = event == "call" and frame.f_code.co_code[frame.f_lasti] == dis.opmap["RESUME"]
        if ours and (starts or event == "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    arrived = False
    sys.setprofile(watch)
    try:
        action()
        sys.setprofile(None)  # One that a finaliser has put off arrives at the next call.
    except KeyboardInterrupt:
        arrived = True
    finally:
        sys.setprofile(None)
    assert arrived == (next(moments) > moment), "Ctrl-C was lost"
    return arrived


def at_every_moment(action):
    """How long a call takes depends on the other process, so each moment is tried twice."""
    for _ in range(2):
        count = next(moment for moment in itertools.count() if not interrupted(action, moment))
        assert count > 30


def check_stream(loader, count):
    """No sample is lost, and at the end both of its two slots can still be held."""
    batches, seen = [iter(loader)], []

    def step():
        for batch in batches[0]:
            profile = sys.getprofile()
            sys.setprofile(None)
            copy = on_host(batch)
            seen.append(copy["index"].item() if is_whole(copy) else None)
            sys.setprofile(profile)
            return
        batches[0] = iter(loader)
        step()

    step()
    at_every_moment(step)
    assert seen == [number % count for number in range(len(seen))]
    assert loader.state_dict()["epoch"] in ((len(seen) - 1) // count, len(seen) // count)
    assert len([next(iter(loader)) for _ in range(2)]) == 2


def test_a_loader_loses_no_batch_slot_or_epoch(device):
    with make_loader(Numbers(1), device=device, max_slots=2) as loader:
        check_stream(loader, 1)


def test_nor_does_a_broadcast_which_cannot_send_a_batch_again(socket_path):
    with (
        server(socket_path, "broadcast", "make_loader(Numbers(3), max_slots=2)", trainers=1),
        connect(socket_path, 0) as stream,
    ):
        check_stream(stream, 3)


def test_nor_does_a_seek():
    with make_loader(Numbers(), max_slots=2) as loader:
        state = loader.state_dict()

        def take(consumed):
            loader.load_state_dict(state | {"consumed": consumed})
            return next(iter(loader))["index"].item()

        for moment in itertools.count():
            assert take(1) == 1
            if not interrupted(lambda: take(7), moment):
                break
            assert take(2) == 2
        assert moment > 30


def test_nor_does_a_shared_buffer():
    def produce(address):
        with gpuload.SharedBuffer.attach(address) as writer, pytest.raises(gpuload.LoaderError):
            for number in itertools.count():
                writer.put(np.array([number]))

    def step():
        for array in buffer:
            return seen.append(array.item())  # It is dropped only afterwards.

    seen = []
    with (
        ThreadPoolExecutor(1) as thread,
        gpuload.SharedBuffer(1, "int64", device="cpu", max_slots=2) as buffer,
    ):
        thread.submit(produce, buffer.address)
        at_every_moment(step)
        last = [array.item() for array in (next(buffer), next(buffer))]
    assert seen + last == list(range(len(seen) + 2))
