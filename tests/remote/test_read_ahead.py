"""Reading ahead holds few long videos, and one set of a text detector's models, at a time."""

import threading
from concurrent.futures import ThreadPoolExecutor

import chardet
import pytest

from gpuload._formats.tables.text import read_text
from gpuload._worker.dry_run import _Throttle


@pytest.mark.parametrize(
    ("lengths", "count"),
    [([], 2), ([300], 64), ([300, 216_000], 2), ([50_000], 10), ([216_000, *[300] * 30], 64)],
)
def test_fewer_samples_are_under_way_after_long_videos(lengths, count):
    throttle, begun = _Throttle(), 0
    for length in lengths:
        throttle.begin()
        throttle.end(length)
    while begun < 64 and throttle._has_room():
        throttle.begin()
        begun += 1
    assert begun == count


def test_threads_detect_encodings_in_turn(tmp_path, monkeypatch):
    together = threading.Barrier(2, timeout=0.1)

    def detect(*_, **__):
        with pytest.raises(threading.BrokenBarrierError):
            together.wait()
        return {"encoding": "utf-8"}

    monkeypatch.setattr(chardet, "detect", detect)
    (tmp_path / "a.txt").write_text("café", "utf-8")
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(read_text, [str(tmp_path / "a.txt")] * 2)) == ["café"] * 2
