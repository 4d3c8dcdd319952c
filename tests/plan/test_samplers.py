"""Frame choice against the formulas in the documentation, worked out in exact fractions."""

import itertools
from fractions import Fraction
from math import floor

import numpy as np
import pytest

from gpuload import Dense, Segments
from gpuload._base.errors import BadData
from gpuload._plan.frames import as_sampler

COUNTS = (1, 2, 7, 8, 31, 100, 301)


def choose(frames, count, *, times=None, random=False, seed=0):
    numbers = as_sampler(frames)._choose(count, times, np.random.default_rng(seed), random, None)
    assert numbers.dtype == np.int64
    return numbers.tolist()


def test_fixed_segments():
    for count, n, clips in itertools.product(COUNTS, (1, 3, 8, 25), (1, 2, 10)):
        expected = [
            [floor((k + Fraction(2 * c + 1, 2 * clips)) * count / n) for k in range(n)]
            for c in range(clips)
        ]
        assert choose(Segments(n, clips=clips), count) == expected


@pytest.mark.parametrize("count, n", [(10, 4), (3, 8), (12, 3)])
def test_random_segments_take_each_frame_by_its_share_of_the_segment(count, n):
    drawn = np.array(choose(Segments(n, clips=20_000), count, random=True))
    for k in range(n):
        start, stop = k * count / n, (k + 1) * count / n
        shares = [max(min(f + 1, stop) - max(f, start), 0) * n / count for f in range(count)]
        found = np.bincount(drawn[:, k], minlength=count) / len(drawn)
        np.testing.assert_allclose(found, shares, atol=0.015)
        assert not found[np.array(shares) == 0].any()
    assert abs(np.cov(drawn[:, 0], drawn[:, -1])[0, 1]) < 0.03


@pytest.mark.parametrize("short", ["repeat", "loop"])
def test_fixed_dense(short):
    for count, n, stride, clips in itertools.product(COUNTS, (1, 4, 16), (1, 3), (1, 2, 3, 10)):
        last = max(count - (n - 1) * stride - 1, 0)
        starts = [round(Fraction(c * last, clips - 1)) for c in range(clips * (clips > 1))]
        wanted = [[start + i * stride for i in range(n)] for start in starts or [last // 2]]
        expected = np.mod(wanted, count) if short == "loop" else np.minimum(wanted, count - 1)
        assert choose(Dense(n, stride, clips=clips, short=short), count) == expected.tolist()


def test_random_dense_starts_are_uniform():
    drawn = np.array(choose(Dense(4, 2, clips=12_000), 12, random=True))
    np.testing.assert_allclose(np.bincount(drawn[:, 0]) / len(drawn), [1 / 6] * 6, atol=0.015)
    assert (np.diff(drawn) == 2).all()


@pytest.mark.parametrize("kind", [Segments, Dense])
def test_a_samplers_own_choice_beats_the_loaders(kind):
    def varies(own, loaders):
        sampler = kind(4, random=own)
        return len({str(choose(sampler, 100, random=loaders, seed=s)) for s in range(5)}) > 1

    assert varies(None, True) and varies(True, False)
    assert not varies(None, False) and not varies(False, True)


def test_fps_picks_the_frames_on_show():
    times = 5 + np.round(np.arange(60) / 30, 3)  # a late start, in whole milliseconds
    for stride, fps in ((1, 10), (2, 15), (1, 30)):
        same = Dense(6, stride * 30 // fps, clips=3)
        assert choose(Dense(6, stride, fps, clips=3), 60, times=times) == choose(same, 60)
    assert choose(Dense(6, fps=60, clips=2), 60, times=times)[0] == [0, 0, 1, 1, 2, 2]
    variable = np.array([0, 0.1, 0.2, 0.9, 1.0, 1.6])
    assert choose(Dense(5, fps=2), 6, times=variable) == [[0, 2, 4, 4, 5]]


def test_fps_on_a_short_video():
    times = np.arange(4) / 10
    assert choose(Dense(6, fps=10), 4, times=times) == [[0, 1, 2, 3, 3, 3]]
    assert choose(Dense(6, fps=10, short="loop"), 4, times=times) == [[0, 1, 2, 3, 0, 1]]
    assert choose(Dense(3, fps=10, short="loop"), 1, times=times[:1]) == [[0, 0, 0]]
    with pytest.raises(BadData, match="needs timestamps"):
        choose(Dense(3, fps=10), 4)


def test_lists_and_functions():
    assert choose([0, -1, 3, 3], 10) == [[0, 9, 3, 3]]
    assert choose(range(0, 6, 2), 10) == choose(np.array([0, 2, 4]), 10) == [[0, 2, 4]]
    expected = np.random.default_rng(3).integers(10, size=4).tolist()
    assert choose(lambda count, rng: rng.integers(count, size=4), 10, seed=3) == [expected]
    for number in (10, -11):
        with pytest.raises(BadData, match=f"frame {number} was asked for, but there are 10"):
            choose([0, number], 10)
    with pytest.raises(BadData, match="must give whole numbers"):
        choose(lambda count, rng: [0.5], 10)


@pytest.mark.parametrize(
    "make, error, words",
    [
        (lambda: Segments(0), ValueError, "n must be at least 1, not 0"),
        (lambda: Segments(2.5), TypeError, "whole number"),
        (lambda: Segments(2, clips=0), ValueError, "clips"),
        (lambda: Segments(2, random="yes"), TypeError, "True or False"),
        (lambda: Dense(4, 0), ValueError, "stride"),
        (lambda: Dense(4, fps=0), ValueError, "fps"),
        (lambda: Dense(4, short="pad"), ValueError, "'repeat', 'loop'"),
        (lambda: as_sampler([]), ValueError, "Segments"),
        (lambda: as_sampler(8), TypeError, "Segments"),
        (lambda: as_sampler(Segments), TypeError, "Segments"),
        (lambda: as_sampler([1.5]), TypeError, "whole frame"),
    ],
)
def test_bad_arguments(make, error, words):
    with pytest.raises(error, match=words):
        make()
