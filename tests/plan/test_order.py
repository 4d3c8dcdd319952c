"""The global order and its division into steps and ranks, with no process involved."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuload
from gpuload._plan.order import Item, Ordering, Sharding

ALONE = Sharding(1, False)


def steps_of(epoch, sharding, offset=0):
    steps = []
    while sharding.steps(len(epoch) - offset):
        steps.append(sharding.items(epoch, offset))
        offset = sharding.after(offset, len(epoch))
    return steps


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_ranks_share_every_sample_once(size, batch_size, world_size, drop_last, seed):
    epoch = Ordering(size, seed, shuffle=True).epoch(3, ALONE)
    shardings = [Sharding(batch_size, drop_last, rank, world_size) for rank in range(world_size)]
    ranks = [steps_of(epoch, sharding) for sharding in shardings]

    assert {len(steps) for steps in ranks} == {shardings[0].steps(size)}
    steps = list(zip(*ranks, strict=True))
    valid = [item.sample for step in steps for rows in step for item in rows if item.valid]
    kept = size - size % (batch_size * world_size) if drop_last else size
    assert valid == epoch.indices[:kept].tolist()
    assert sorted(epoch.indices) == list(range(size))
    for step in steps:
        counts = [sum(item.valid for item in rows) for rows in step]
        assert max(counts) - min(counts) <= 1
        assert [len(rows) for rows in step] == [max(count, 1) for count in counts]


def test_the_shuffle_depends_on_seed_and_epoch():
    orders = {
        tuple(Ordering(30, s, True).epoch(e, ALONE).indices) for s in (0, 1, 2**40) for e in (0, 1)
    }
    assert len(orders) == 6


@given(st.lists(st.integers(0, 5), max_size=30))
def test_repeats_are_numbered_in_order(indices):
    seen, expected = Counter(), []
    for index in indices:
        expected.append(Item(index, seen[index], True))
        seen[index] += 1
    assert Ordering(6, 0, False, lambda _: iter(indices)).epoch(0, ALONE).items(0, 99) == expected


@given(st.integers(1, 32), st.integers(0, 31))
def test_fillers_come_from_the_epoch_and_reach_all_of_it(size, bad):
    epoch = Ordering(100, 0, False, lambda _: np.arange(size) * 3).epoch(0, ALONE)
    fillers = [epoch.filler(Item(bad, 0, True), attempt) for attempt in range(size)]
    assert sorted(fillers) == [Item(3 * i, 0, False) for i in range(size)]


@pytest.mark.parametrize(
    "indices, message",
    [([0, 5], "index 5, outside 0 to 4"), ([-1], "index -1"), ([0.5], "whole"), (3, "flat")],
)
def test_a_bad_order_is_named(indices, message):
    with pytest.raises(gpuload.LoaderError, match=message):
        Ordering(5, 0, False, lambda _: indices).epoch(0, ALONE)


@given(st.integers(1, 400), st.integers(1, 50), st.integers(0, 9))
def test_a_local_shuffle_keeps_each_sample_within_its_window(size, window, seed):
    indices = Ordering(size, seed, True, window=window).epoch(0, ALONE).indices
    assert sorted(indices) == list(range(size))
    moved = np.abs(indices - np.arange(size))
    assert moved.max() < window
    if size > 100 and window > 10:
        assert moved.mean() > window / 8
