"""A long list opens only the files that it needs, and its workers hold no copy of it."""

import ctypes
import os
import re
from contextlib import contextmanager
from itertools import islice

import pytest
from support import media
from support.loading import make_loader, to_numpy
from support.processes import workers

import gpuload

FILES = 2000
# With names this long, the list takes as much memory as a million ordinary ones.
NAMES = [f"clip{number:0200}.mp4" for number in range(FILES)]
REPEATS = 100
IN_OPEN = 0x20


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("long")
    first = media.write_video(root / NAMES[0], media.panning(8, 32, 32))
    for name in NAMES[1:]:
        os.link(first, root / name)
    text = "".join(f"{name} {number % 7}\n" for number, name in enumerate(NAMES))
    (root / "short.txt").write_text(text)
    (root / "long.txt").write_text(text * REPEATS)
    return root


@contextmanager
def watching(folder):
    """Gives a function for the numbers of the clips that any process has opened since last time."""
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb") as events:
        assert libc.inotify_add_watch(events.fileno(), os.fsencode(folder), IN_OPEN) > 0
        yield lambda: set(map(int, re.findall(rb"clip(\d+)\.mp4", events.read() or b"")))


def test_a_long_list(root):
    private = {}
    for name in ("short.txt", "long.txt"):
        with watching(root) as opened:
            clips = gpuload.Clips(root, annotations=root / name)
            assert opened() == set()
            with make_loader(clips, batch_size=4, shuffle=True) as loader:
                batches = iter(loader)
                needed = set((to_numpy(next(batches)["index"]) % FILES).tolist())
                early = opened()
                for batch in islice(batches, 20):
                    needed.update((to_numpy(batch["index"]) % FILES).tolist())
                assert len(early) >= 4 and early <= needed
                private[name] = workers(loader.pid)[0].memory_full_info().uss
    assert (root / "long.txt").stat().st_size > 40e6
    assert private["long.txt"] - private["short.txt"] < 20e6
