"""The ring under random puts, holds, drops and deaths, against a plain model."""

from collections import deque

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.loading import to_numpy
from support.processes import script

import gpuload

MOST = 4
# It forks a writer for each address, so that a death costs no new interpreter.
WRITERS = """
    import os, numpy as np, gpuload
    for address in iter(sys.stdin.readline, ""):
        if os.fork() == 0:
            writer = gpuload.SharedBuffer.attach(address.strip())
            print("attached", flush=True)
            while (word := input()) not in ("close", "die"):
                writer.put(np.full(300, int(word), np.int32))
                print("put", flush=True)
            if word == "close":
                writer.close()
            os._exit(0)
        os.wait()
        print("gone", flush=True)
"""


class Ring(RuleBasedStateMachine):
    def __init__(self, writers, device):
        super().__init__()
        self.writers, self.device = writers, device
        self.held, self.count = [], 0

    def tell(self, word):
        print(word, file=self.writers.stdin, flush=True)
        assert self.writers.stdout.readline()

    @initialize()
    def open(self):
        options = {"device": self.device, "framework": "dlpack", "slots": 2, "max_slots": MOST}
        self.buffer = gpuload.SharedBuffer(300, "int32", **options)
        self.tell(self.buffer.address)
        self.unread, self.slots = deque(), 2
        self.unfenced = 0  # On a GPU, a dropped slot goes back only at the next request.

    def holding(self):
        return sum(buffer is self.buffer for buffer, _, _ in self.held)

    @precondition(lambda self: len(self.unread) + self.holding() + self.unfenced < self.slots)
    @rule()
    def put(self):
        self.count += 1
        self.tell(self.count)
        self.unread.append(self.count)

    @precondition(lambda self: self.unread)
    @rule(keep=st.booleans())
    def take(self, keep):
        array, number = next(self.buffer), self.unread.popleft()
        assert (to_numpy(array) == number).all()
        self.unfenced = self.device == "cuda" and not keep
        if keep:
            self.held.append((self.buffer, array, number))

    @precondition(lambda self: not self.unread and self.holding() + self.unfenced >= self.slots)
    @rule()
    def ask_while_holding_all(self):
        self.unfenced = 0
        if self.holding() == MOST:
            with pytest.raises(gpuload.LoaderError, match="copy=True"):
                next(self.buffer)
            return
        self.count += 1
        print(self.count, file=self.writers.stdin, flush=True)
        self.held.append((self.buffer, next(self.buffer), self.count))
        assert self.writers.stdout.readline()
        self.slots = max(self.slots, self.holding())

    @precondition(lambda self: self.held)
    @rule(which=st.integers(0, 9))
    def drop(self, which):
        buffer = self.held.pop(which % len(self.held))[0]
        self.unfenced += self.device == "cuda" and buffer is self.buffer

    @precondition(lambda self: self.count % 3 == 2 and self.holding() < MOST - 1)
    @rule(word=st.sampled_from(["close", "die"]))
    def end(self, word):
        self.tell(word)
        rest = []
        try:
            for array in self.buffer:
                rest.append(int(to_numpy(array)[0]))
                del array
            assert word == "close"
            assert rest == list(self.unread)
        except gpuload.LoaderError:
            assert word == "die"
            assert rest == list(self.unread)[: len(rest)]
        self.buffer.close()
        self.count += 1
        self.open()

    @invariant()
    def held_arrays_are_untouched(self):
        assert all((to_numpy(array) == number).all() for _, array, number in self.held)

    def teardown(self):
        if hasattr(self, "buffer"):
            self.tell("die")
            self.buffer.close()


def test_ring(device):
    with script(WRITERS) as writers:
        options = settings(max_examples=8, stateful_step_count=40)
        run_state_machine_as_test(lambda: Ring(writers, device), settings=options)
