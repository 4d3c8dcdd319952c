"""When the engines are used and which rows they get, against a model of a training run."""

from collections import deque
from itertools import groupby
from types import SimpleNamespace

import pytest

from gpuload._server.nvdec.sharing import Sharing
from gpuload._server.nvdec.switch import Switch


def train(switch, steps, cores_s, step_s=0.1, engines_s=0.03, start=0.0, overlapping=False):
    """Whether the engines were on at each step, and the time at the end.

    They slow a step by 15%. An `overlapping` trainer only queues its step, so that all the time
    looks like waiting as soon as the loader is the slower.
    """
    now, states = start, []
    for _ in range(steps):
        busy_s, loading_s = (1.15 * step_s, engines_s) if switch.is_on else (step_s, cores_s)
        now += max(busy_s, loading_s)
        if loading_s > busy_s:
            switch.waited(loading_s if overlapping else loading_s - busy_s)
        switch.delivered(now)
        states.append(switch.is_on)
    return states, now


def changes(states):
    return len(list(groupby(states))) - 1


@pytest.mark.parametrize("cores_s", [0.05, 0.1, 0.115, 0.13])
def test_a_short_wait_is_cheaper_than_the_engines(cores_s):
    assert not any(train(Switch(), 2000, cores_s)[0])


@pytest.mark.parametrize("cores_s", [0.14, 0.24, 3.0])
def test_a_long_wait_adds_them_for_good(cores_s):
    states, _ = train(Switch(), 2000, cores_s)
    assert all(states[40:]) and changes(states) == 1


def test_a_pause_changes_nothing():
    switch = Switch()
    _, now = train(switch, 100, 0.24)
    assert all(train(switch, 100, 0.24, start=now + 600)[0])


def test_they_are_dropped_when_the_step_gets_longer():
    switch = Switch()
    _, now = train(switch, 100, 0.24)
    states, _ = train(switch, 500, 0.24, step_s=0.3, start=now)
    assert not any(states[20:]) and changes(states) == 1


def test_they_are_dropped_when_the_cores_get_faster():
    switch = Switch()
    _, now = train(switch, 100, 0.24)
    states, _ = train(switch, 7000, 0.05, start=now)
    assert not states[-1] and changes(states) == 1


@pytest.mark.parametrize(
    "run", [{"cores_s": 0.105, "overlapping": True}, {"cores_s": 0.3, "engines_s": 0.3}]
)
def test_tries_that_gain_nothing_become_rare(run):
    states, _ = train(Switch(), 10_000, **run)
    assert 0 < sum(states) < 0.03 * len(states)


def sharing_with(workers, **state):
    engines = {"are_wanted": True, "take_all": False, "count": 2, "backlog": 6, "clip_s": 0.1}
    sharing = Sharing(engines := SimpleNamespace(**engines | state), workers)
    batches = [SimpleNamespace(waiting=deque(range(8)), for_software=set()) for _ in range(3)]
    sharing.ended(sharing.deal(batches, 1, 0.5), [True] * 64)
    return sharing, engines, batches


def test_the_engines_get_the_batch_that_is_due_and_the_workers_the_last():
    sharing, engines, batches = sharing_with(workers=4)
    deals = [sharing.deal(batches, 8, 0.5) for _ in range(4)]
    assert [deal and (deal.batch is batches[-1], deal.offered) for deal in deals] == [
        *[(True, False)] * 3,
        None,  # one worker stays free to feed the engines
    ]
    engines.backlog = 2
    deal = sharing.deal(batches, 8, 0.5)
    assert deal.batch is batches[0] and deal.offered


def test_no_worker_takes_a_row_that_the_engines_would_reach_first():
    sharing, _, batches = sharing_with(workers=4)
    assert sharing.deal(batches, 8, software_s=1.6) is None
    assert sharing.deal(batches, 8, software_s=1.4)
