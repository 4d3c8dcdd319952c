"""Map-style sources whose right answers are known, some with a fault built in."""

import os
import signal
import time
from pathlib import Path

import numpy as np


class Numbers:
    """Sample i is `size` copies of i, with a draw from NumPy's global generator."""

    def __init__(self, count=12, size=64):
        self.count, self.size = count, size

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        data = np.full(self.size, index, np.int32)
        return {"data": data, "draw": np.random.random(), "label": index % 3}


class Logged(Numbers):
    """Appends each index that it is asked for to a file."""

    def __init__(self, log, count=12):
        super().__init__(count)
        self.log = Path(log)
        self.log.touch()

    def __getitem__(self, index):
        with self.log.open("a") as file:
            file.write(f"{index}\n")
        return super().__getitem__(index)

    def asked(self):
        return [int(line) for line in self.log.read_text().split()]


class Faulty(Logged):
    """The samples in `bad` "raise", "crash" or "hang", each for its first `times` reads."""

    def __init__(self, log, bad, fault="raise", times=10**9, count=12):
        super().__init__(log, count)
        self.bad, self.fault, self.times = set(bad), fault, times

    def __getitem__(self, index):
        sample = super().__getitem__(index)
        if index in self.bad and self.asked().count(index) <= self.times:
            if self.fault == "crash":
                os.kill(os.getpid(), signal.SIGBUS)
            if self.fault == "hang":
                time.sleep(1000)
            raise KeyError("unreadable")
        return sample


class Shades:
    """Sample i is a clip of the level 20 i, with the label i. Those in `bad` raise."""

    def __init__(self, bad=()):
        self.bad = bad

    def __len__(self):
        return 12

    def __getitem__(self, index):
        if index in self.bad:
            raise KeyError("unreadable")
        return {"clip": np.full((2, 16, 24, 3), 20 * index, np.uint8), "label": index}


def careless_order(epoch):
    """It is unseeded, and hangs from epoch 5 on."""
    time.sleep(1000 * (epoch >= 5))
    return np.random.default_rng().permutation(40)


class OnArrival:
    """Calls `function(*arguments)` in whichever process unpickles it."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def is_whole(batch):
    """Whether a batch of `Numbers`, on the host, holds what its indices say."""
    return bool((batch["data"] == batch["index"][:, None]).all())
