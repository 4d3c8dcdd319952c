"""What the tests of the frameworks' streams share."""

from types import SimpleNamespace

from support.loading import make_loader
from support.sources import Numbers

COUNT = 16
BUSY_CYCLES = 40_000_000  # some 20 ms, in which the loader could refill a slot many times


def on_gpu(framework, **options):
    return make_loader(Numbers(COUNT, size=1 << 16), device="cuda", framework=framework, **options)


def assert_all_whole(copies):
    assert [(int(copy.min()), int(copy.max())) for copy in copies] == [(i, i) for i in range(COUNT)]


def unordered(array):
    interface = array.__cuda_array_interface__ | {"stream": None}
    return SimpleNamespace(__cuda_array_interface__=interface)
