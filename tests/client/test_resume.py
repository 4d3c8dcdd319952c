"""Saving a position and going on from it."""

import json
import shutil

import numpy as np
import pytest
from support.loading import assert_same, joined, load, make_loader, on_host
from support.sources import Logged, Numbers

import gpuload
from gpuload import transforms as T


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def rows_from(batch, start, stop):
    return {name: array[start:stop] for name, array in batch.items()}


def test_from_every_step_with_other_workers_and_batch_size(dataset, device):
    clips = gpuload.Clips(dataset, frames=gpuload.Segments(2))
    options = {"transforms": [T.RandomResizedCrop(8)], "shuffle": True, "device": device}
    with make_loader(clips, batch_size=3, seed=7, **options) as loader:
        states, batches = [saved(loader)], []
        for batch in loader:
            batches.append(on_host(batch))
            states.append(saved(loader))
        stream = joined([*batches, *map(on_host, loader)])

    assert [state["consumed"] for state in states] == [0, 3, 6, 9, 10]
    with make_loader(clips, batch_size=4, num_workers=2, **options) as loader:
        for state in states:
            loader.load_state_dict(state)
            assert len(loader) == 3
            start = state["consumed"]
            expected = rows_from(stream, start, 10 if start < 10 else 20)
            assert_same([joined(list(map(on_host, loader)))], [expected])


def test_on_another_world_size():
    options = {"shuffle": True, "batch_size": 2}
    stream = joined(load(Numbers(15), **options))
    states = []
    for rank in range(2):
        with make_loader(Numbers(15), rank=rank, world_size=2, **options) as loader:
            batches = iter(loader)
            next(batches), next(batches)
            states.append(saved(loader))
    assert states[0] == states[1]

    ranks = []
    for rank in range(3):
        with make_loader(Numbers(15), rank=rank, world_size=3, **options) as loader:
            loader.load_state_dict(states[0])
            ranks.append(list(map(on_host, loader)))
    rest = joined([batch for step in zip(*ranks, strict=True) for batch in step])
    assert rest["valid"].tolist() == [True] * 7 + [False] * 2
    assert_same([rows_from(rest, 0, 7)], [rows_from(stream, 8, 15)])


def test_nothing_is_replayed_and_setting_the_same_epoch_keeps_the_offset(tmp_path):
    source = Logged(tmp_path / "log", count=100)
    with make_loader(source, batch_size=2) as loader:
        loader.load_state_dict(saved(loader) | {"epoch": 3, "consumed": 50})
        loader.set_epoch(3)
        assert next(iter(loader))["index"].tolist() == [50, 51]
        assert min(source.asked()) == 50
        loader.load_state_dict(saved(loader))
        loader.set_epoch(4)
        assert next(iter(loader))["index"].tolist() == [0, 1]


def train(loader, first):
    """The usual loop. It gives each step's rows, and the epoch and state that it would save."""
    steps = []
    for epoch in range(first, 3):
        loader.set_epoch(epoch)
        steps += [(batch["index"].tolist(), epoch, saved(loader)) for batch in loader]
    return steps


def test_a_loop_that_sets_each_epoch_resumes_from_every_step():
    with make_loader(Numbers(10), batch_size=4, shuffle=True, drop_last=True) as loader:
        whole = train(loader, 0)
        assert len(whole) == 3 * len(loader)
        for done, (_, epoch, state) in enumerate(whole, 1):
            loader.load_state_dict(state)
            assert train(loader, epoch) == whole[done:]


def test_a_finished_epoch_of_groups_stays_finished_with_another_batch_size(tmp_path):
    np.save(tmp_path / "steps.npy", np.arange(55))
    source = gpuload.Sequences(tmp_path / "steps.npy", offsets=np.cumsum(range(11)), bucket=True)
    with make_loader(source, batch_size=4, shuffle=True) as loader:
        _, epoch, state = train(loader, 1)[len(loader) - 1]
    with make_loader(source, batch_size=3, shuffle=True) as loader:
        last_epoch = train(loader, 2)
        loader.load_state_dict(state)
        assert (epoch, train(loader, epoch)) == (1, last_epoch)


def test_another_data_set_or_ordering_is_refused(dataset, tmp_path):
    clips = gpuload.Clips(dataset)
    state = make_loader(clips, shuffle=True).state_dict()
    moved = shutil.copytree(dataset, tmp_path / "moved")
    make_loader(gpuload.Clips(moved), shuffle=True).load_state_dict(state)

    (moved / "jump" / "clip0").rename(moved / "jump" / "other")
    by_order = make_loader(clips, order=lambda _: [1, 2]).state_dict()
    for loader, given, message in [
        (make_loader(gpuload.Clips(moved), shuffle=True), state, "another data set"),
        (make_loader(clips), state, "another ordering"),
        (make_loader(clips, order=lambda _: [2, 1]), by_order, "another ordering"),
        (make_loader(clips, shuffle=True), state | {"version": 2}, "upgrade gpuload"),
        (make_loader(clips, shuffle=True), state | {"consumed": -1}, "damaged: consumed"),
        (make_loader(clips), {"epoch": 1}, "not what state_dict"),
    ]:
        before = loader.state_dict()
        with pytest.raises(gpuload.LoaderError, match=message):
            loader.load_state_dict(given)
        assert loader.state_dict() == before


def test_a_state_of_version_1_opens():
    state = {"version": 1, "seed": 5, "epoch": 2, "consumed": 9}
    with make_loader(Numbers(), batch_size=4) as loader:
        loader.load_state_dict(state | {"source": "Numbers:12", "order": "sequential"})
        assert [batch["index"].tolist() for batch in loader] == [[9, 10, 11]]
