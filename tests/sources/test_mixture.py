"""`Mixture`: its shares, its passes, and its resume."""

import json
import os
import random
import signal
import tracemalloc
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from support.loading import assert_same, joined, load, make_loader, on_host
from support.serving import connect, server
from support.sources import Faulty, Numbers, Shades

import gpuload
from gpuload import transforms as T

SIZES = {"a": 7, "b": 3, "c": 12, "d": 5}
WEIGHTS = {"a": 0.5, "b": 0.3, "c": 0.2}


def mixture(weights=WEIGHTS, names=None, **options):
    return gpuload.Mixture({n: Numbers(SIZES[n], 1) for n in names or weights}, weights, **options)


def inline(source, **options):
    usual = {"num_workers": 0, "shuffle": True, "framework": "numpy"}
    return make_loader(source, **usual | options)


def endless(loader):
    while True:
        yield from loader


def saved(loader):
    return json.loads(json.dumps(loader.state_dict(), sort_keys=True))


def named(batches, names):
    """The source's name and its own index, for each valid row."""
    return [
        (list(names)[source], index)
        for batch in batches
        for source, index in zip(
            batch["source"][batch["valid"]], batch["data"][batch["valid"], 0].tolist(), strict=True
        )
    ]


def check_passes(rows):
    for name, size in SIZES.items():
        own = [index for source, index in rows if source == name]
        for start in range(0, len(own), size):
            assert len(set(part := own[start : start + size])) == len(part), (name, own)


def on_ranks(source, world_size, steps, state=None, **options):
    """The batches of some steps on all ranks, in the order of the stream, and the last state."""
    streams, states = [], []
    for rank in range(world_size):
        loader = inline(source, rank=rank, world_size=world_size, **options)
        if state:
            loader.load_state_dict(state)
        streams.append(list(islice(endless(loader), steps)))
        states.append(saved(loader))
    assert all(each == states[0] for each in states)
    return [batch for step in zip(*streams, strict=True) for batch in step], states[0]


def test_without_weights_it_is_the_concatenation():
    source = mixture(None, "abc")
    rows = joined(load(source, batch_size=5))
    assert rows["index"].tolist() == list(range(len(source))) == list(range(22))
    assert rows["source"].tolist() == [0] * 7 + [1] * 3 + [2] * 12
    assert rows["data"][:, 0].tolist() == [*range(7), *range(3), *range(12)]
    assert (source[8]["source"], source[8]["data"][0], source[-1]["data"][0]) == (1, 1, 11)
    first, second = (b["index"].tolist() for b in load(source, 2, batch_size=22, shuffle=True))
    assert sorted(first) == sorted(second) == list(range(22)) and first != second
    assert load(source, order=lambda epoch: [9, 0], batch_size=2)[0]["source"].tolist() == [1, 0]


@pytest.mark.parametrize("shuffle", [False, True])
def test_shares_hold_in_every_stretch_and_passes_run_on(shuffle):
    weights = {"a": 0.61, "b": 0.09, "c": 0.3, "d": 0}
    loader = inline(mixture(weights, length=50), batch_size=4, shuffle=shuffle)
    epochs = [joined(list(loader)) for _ in range(5)]
    assert [len(epoch["index"]) for epoch in epochs] == [50] * 5
    rows = named(epochs, weights)
    check_passes(rows)
    for name, weight in weights.items():
        lead = np.cumsum([0, *((source == name) - weight for source, _ in rows)])
        assert np.ptp(lead) < 3
    counts = Counter(source for source, _ in rows)
    assert loader.stats()["passes"] == {name: counts[name] / SIZES[name] for name in weights}
    own = [index for source, index in rows if source == "a"]
    assert (own[:7] == own[7:14] == list(range(7))) != shuffle
    for number, epoch in enumerate(epochs):
        assert len(set(epoch["draw"].tolist())) == 50  # A repeat has its own draws.
        for index, row in zip(*np.unique(epoch["index"], return_index=True), strict=True):
            assert loader.sample(index, epoch=number)["draw"] == epoch["draw"][row]


def test_a_shuffled_pass_puts_any_sample_anywhere():
    loader = inline(gpuload.Mixture({"a": [{}] * 5}, {"a": 1}, length=3000), batch_size=3000)
    counts = Counter(map(tuple, loader.batch(0)["index"].reshape(-1, 5).tolist()))
    assert len(counts) > 112 and max(counts.values()) < 16  # of 120 orders, 5 times each


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("weights", [WEIGHTS, None])
def test_it_resumes_from_every_step(weights, separate, drop_last):
    source = mixture(weights, "cab", separate=separate)
    options = {"batch_size": 2, "drop_last": drop_last, "rank": 1, "world_size": 2}
    loader, stream, states = inline(source, seed=4, **options), [], []
    for batch in islice(endless(loader), 16):
        stream.append(batch)
        states.append(saved(loader))
    for done, state in enumerate(states, 1):
        resumed = inline(source, **options)
        resumed.load_state_dict(state)
        assert_same(list(islice(endless(resumed), 16 - done)), stream[done:])
        assert saved(resumed) == states[-1]
        assert_same([resumed.batch(1)], [stream[1]])


@pytest.mark.parametrize("seed", range(12))
def test_whatever_changes_at_a_resume_nothing_repeats_or_is_skipped(seed):
    rng, state, rows, names = random.Random(seed), None, [], ["a", "b"]
    shuffle = seed % 3 > 0
    for _ in range(7):
        weights = {name: rng.choice([0.1, 1, 2.5]) for name in names}
        weights = None if rng.random() < 0.4 else weights
        options = {"length": weights and rng.choice([None, 9, 30]), "separate": rng.random() < 0.3}
        source = mixture(weights, names, **options)
        drop_last = options["length"] and rng.random() < 0.5
        steps, options = rng.randint(1, 7), {"batch_size": rng.randint(1, 3), "shuffle": shuffle}
        batches, state = on_ranks(
            source, rng.randint(1, 3), steps, state, drop_last=bool(drop_last), **options
        )
        rows += named(batches, names)
        counts = Counter(name for name, _ in rows)
        assert all(state["mixture"]["sources"][name]["given"] == counts[name] for name in names)
        check_passes(rows)

        names = rng.sample(kept := ["a", *rng.sample("bcd", rng.randint(0, 3))], len(kept))
        rows = [row for row in rows if row[0] in names]


def test_new_weights_hold_from_the_resume_on_and_other_data_is_refused():
    _, state = on_ranks(mixture(), 1, 5, batch_size=3)
    batches, _ = on_ranks(mixture({"d": 1, "a": 3}), 2, 8, state, batch_size=2, drop_last=True)
    assert Counter(name for name, _ in named(batches, "da")) == {"d": 8, "a": 24}
    for other, options, message in [
        (gpuload.Mixture({"a": Numbers(8)}), {}, "'a' is another data set"),
        (mixture({"d": 1}), {}, "none of those"),
        (mixture(), {"shuffle": False}, "shuffle=True"),
        (Numbers(), {}, "another data set"),
    ]:
        with pytest.raises(gpuload.LoaderError, match=message):
            inline(other, **options).load_state_dict(state)
    with pytest.raises(gpuload.LoaderError, match="damaged"):
        inline(mixture()).load_state_dict(state | {"mixture": {"turn": "x"}})


def test_a_source_added_to_a_concatenation_joins_the_rest_of_the_epoch():
    before, state = on_ranks(mixture(None, "ab"), 1, 2, batch_size=2)
    loader = inline(mixture(None, "abd"), batch_size=2)
    loader.load_state_dict(state)
    every = [(name, index) for name in "abd" for index in range(SIZES[name])]
    assert sorted(named(before + list(loader), "abd")) == sorted(named(loader, "abd")) == every


@pytest.mark.parametrize("weights", [None, {"a": 1, "b": 2}])
def test_billions_of_samples_need_no_array(weights):
    source = gpuload.Mixture({"a": Numbers(10**9, 1), "b": Numbers(2 * 10**9, 1)}, weights)
    tracemalloc.start()
    try:
        batch = inline(source, batch_size=30).batch(-1, epoch=1000)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert np.bincount(batch["source"]).tolist() == [10, 20]
    assert (batch["index"] - 10**9 * batch["source"] == batch["data"][:, 0]).all()
    assert np.diff(np.sort(batch["index"])).min() > 100


def test_thousands_of_ranks_take_their_parts_of_the_same_stream():
    source = mixture(length=9000)
    alone = inline(source, batch_size=2)
    for rank in 0, 1234, 2999:
        part = inline(source, batch_size=2, rank=rank, world_size=3000).batch(0)["index"]
        assert part.tolist() == alone.batch(rank)["index"].tolist()


def unlike_sources():
    return {
        "text": Numbers(7, 1),
        "video": gpuload.Samples(Shades(), pixels="clip"),
        "collated": gpuload.Samples([(1, 2)] * 5, collate=lambda items: {"sum": np.sum(items)}),
    }


def test_separate_steps_have_their_own_fields_and_sizes(device):
    weights, sizes = {"text": 3, "video": 1, "collated": 2}, {"text": 6, "video": 1, "collated": 2}
    source = gpuload.Mixture(unlike_sources(), weights, length=48, separate=True)
    options = {"batch_size": sizes, "transforms": [T.RandomCrop(8)], "world_size": 2}
    ours, theirs = (load(source, rank=rank, **options) for rank in (0, 1))
    steps = [[*a["source"], *b["source"]] for a, b in zip(ours, theirs, strict=True)]
    assert Counter(map(tuple, steps)) == {(0,) * 12: 2, (1,) * 2: 4, (2,) * 4: 4}
    by_source = {batch["source"][0]: batch for batch in ours}
    assert by_source[0]["data"].shape == (6, 1) and by_source[1]["clip"].shape == (1, 3, 2, 8, 8)
    assert by_source[2].keys() == {"sum", "source", "index", "valid"} and by_source[2]["sum"] == 6
    assert_same(load(source, rank=0, device=device, num_workers=2, **options), ours)


def test_separate_without_weights_gives_each_sample_once_and_fills_from_the_same_source():
    batches, state = on_ranks(mixture(None, "ab", separate=True), 3, 4, batch_size=1)
    assert sorted(named(batches, "ab")) == [(n, i) for n in "ab" for i in range(SIZES[n])]
    assert all(len({*joined(batches[n : n + 3])["source"]}) == 1 for n in range(0, 12, 3))
    assert state["mixture"]["finished"]


def test_mixtures_nest_and_map_and_a_users_source_field_wins():
    outer = gpuload.Mixture({"d": Numbers(5, 1), "inner": mixture()}, {"d": 1, "inner": 4})
    mapped = outer.map(lambda item: item | {"twice": 2 * item["source"]})
    epochs = load(mapped, 4, batch_size=27, shuffle=True)
    rows = joined(epochs)
    members = np.searchsorted([5, 12, 15], rows["index"], side="right")
    assert np.abs(np.bincount(members) - 108 * np.array([0.2, 0.4, 0.24, 0.16])).max() < 2
    assert (rows["twice"] == 2 * rows["source"]).all() and (rows["source"] == (members > 0)).all()
    assert all(len(set(epoch["draw"].tolist())) == 27 for epoch in epochs)
    check_passes(named([rows | {"source": members}], "dabc"))
    own = gpuload.Mixture({"x": gpuload.Mixture({"y": [{"source": 9}]})})
    assert load(own)[0]["source"].tolist() == [9]


@pytest.mark.parametrize(("key", "expected"), [("seen", [0, 1]), ("source", [5, 6])])
def test_a_loaders_collate_sees_the_source_and_need_not_pass_it_on(key, expected):
    def collate(rows):
        return {key: [row["source"] + 5 for row in rows]}

    batch = inline(mixture({"a": 1, "b": 1}), batch_size=2, collate=collate).batch(0)
    assert (batch[key].tolist(), batch["source"].tolist()) == ([5, 6], expected)


def test_buckets_keep_the_shares_and_take_new_weights_between_epochs():
    def bucketed(weights, seed=0):
        shapes = {"wide": (16, 32), "tall": (32, 16)}
        sources = {n: gpuload.Synthetic(5, frames=2, size=size) for n, size in shapes.items()}
        buckets = [gpuload.Bucket(size, 2, 2) for size in ((8, 16), (16, 8))]
        source = gpuload.Mixture(sources, dict(zip(shapes, weights, strict=True)), length=8)
        return inline(source, buckets=buckets, seed=seed)

    loader, stream, states = bucketed((3, 1), seed=2), [], []
    for batch in islice(endless(loader), 8):
        stream.append(batch)
        states.append(saved(loader))
    assert Counter(batch["source"][0] for batch in stream) == {0: 6, 1: 2}
    resumed, changed = bucketed((3, 1)), bucketed((1, 3))
    resumed.load_state_dict(states[4])
    assert_same(list(resumed), stream[5:])
    with pytest.raises(gpuload.LoaderError, match="at the end of an epoch"):
        changed.load_state_dict(states[4])
    changed.load_state_dict(states[3])
    indices = np.concatenate([batch["index"] for batch in [*stream[:4], *changed]])
    assert np.bincount(indices // 5).tolist() == [8, 8] and {*np.bincount(indices)} == {1, 2}


def budget_for(source, **options):
    return gpuload.TokenBudget(1 + np.arange(len(source)) * 5 % 7, 12, **options)


def packed(weights=WEIGHTS, **options):
    source = mixture(weights, length=40)
    return source, {"batch_sampler": budget_for(source, **options), "shuffle": False}


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_token_budget_packs_the_samples_that_each_weighted_epoch_draws(shuffle):
    source, options = packed(shuffle=shuffle)
    loader, plain = inline(source, seed=3, **options), inline(source, seed=3, shuffle=shuffle)
    tokens = options["batch_sampler"].tokens
    for _ in range(3):
        steps, batches = len(loader), list(loader)
        assert Counter(named(batches, WEIGHTS)) == Counter(named(plain, WEIGHTS))
        sums = [tokens[batch["index"]].sum() for batch in batches]
        assert len(sums) == steps and max(sums) <= 12 and np.mean(sums) > 10
    assert loader.stats()["passes"] == plain.stats()["passes"]


def test_a_sample_that_is_packed_twice_gets_other_crops():
    source = gpuload.Mixture({"a": gpuload.Synthetic(1, frames=1)}, {"a": 1}, length=6)
    options = {"transforms": [T.RandomCrop(8)], "with_params": True, "shuffle": False}
    batches = list(inline(source, batch_sampler=gpuload.TokenBudget([1], 3), **options))
    assert len(batches) == 2 and len(np.unique(joined(batches)["box"], axis=0)) == 6


def test_a_packed_mixture_resumes_on_any_ranks_and_takes_new_weights_between_epochs():
    source, options = packed()
    whole = inline(source, seed=5, **options)
    first, at_its_end, second = list(whole), saved(whole), list(whole)
    begun, state = on_ranks(source, 2, 2, seed=5, **options)
    with inline(source, num_workers=1, **options) as resumed:
        resumed.load_state_dict(state)
        assert_same([*begun, *map(on_host, resumed), *map(on_host, resumed)], first + second)

    other, options = packed(weights := {"a": 1, "b": 1, "c": 8})
    changed = inline(other, **options)
    with pytest.raises(gpuload.LoaderError, match="at the end of an epoch"):
        changed.load_state_dict(state)
    changed.load_state_dict(at_its_end)
    rows = named(changed, weights)
    assert Counter(name for name, _ in rows) == {"a": 4, "b": 4, "c": 32}
    counts = Counter(named(first, WEIGHTS) + rows)
    for name in weights:
        assert np.ptp([counts[name, index] for index in range(SIZES[name])]) <= 1


def test_a_bad_sample_is_named_and_replaced_from_its_own_source(tmp_path):
    source = gpuload.Mixture({"a": Numbers(50), "b": Faulty(tmp_path / "log", [1], count=3)})
    with pytest.warns(gpuload.LoaderWarning, match=r"Faulty\[1\]"):
        rows = joined(load(source, batch_size=53, on_error="skip"))
    assert rows["source"][~rows["valid"]].tolist() == [1]


def test_dead_processes_change_no_byte_after_a_change_of_weights(tmp_path):
    def resumed(first, **options):
        source = gpuload.Mixture({"x": first, "b": Numbers(3)}, {"x": 3, "b": 1})
        loader = inline(source, batch_size=2, **options)
        next(iter(loader))
        loader.load_state_dict(state)
        return loader

    _, state = on_ranks(mixture(), 1, 3, batch_size=2)
    found, faulty = [], Faulty(tmp_path / "log", [5], "crash", times=1)
    with pytest.warns(gpuload.LoaderWarning), resumed(faulty, num_workers=1) as loader:
        for batch in islice(endless(loader), 12):
            found.append(on_host(batch))
            if len(found) == 9:
                os.kill(loader.pid, signal.SIGKILL)
    assert_same(found, list(islice(endless(resumed(Numbers())), 12)))


def test_a_served_mixture_has_the_same_stream_and_states(socket_path):
    code = f"gpuload.Mixture({{n: Numbers({SIZES}[n], 1) for n in 'abc'}}, {WEIGHTS})"
    options = {"batch_size": 2, "shuffle": True, "drop_last": True}
    private = inline(mixture(), rank=1, world_size=2, **options)
    with (
        server(socket_path, "shard", f"make_loader({code}, **{options})"),
        connect(socket_path, 1) as stream,
    ):
        expected = list(islice(endless(private), 7))
        assert_same([on_host(batch) for batch in islice(endless(stream), 7)], expected)
        state = saved(stream)
        assert state == saved(private)
        assert stream.stats()["passes"] == private.stats()["passes"]
        private.load_state_dict(state)
        stream.load_state_dict(state)
        assert_same([on_host(batch) for batch in stream], list(private))
        with pytest.raises(gpuload.LoaderError, match="on the served loader"):
            stream.load_state_dict(on_ranks(mixture({"a": 1, "b": 9}), 1, 4)[1])


def test_windows_are_read_in_order_and_cached(dataset):
    windows = gpuload.Clips(dataset, frames=gpuload.Windows(4))
    source = gpuload.Mixture({"a": windows, "b": windows}, {"a": 2, "b": 1}, length=12)
    options = {"transforms": [T.Resize((8, 8))], "dtype": "uint8"}
    alone = inline(windows, shuffle=False, **options)
    for cache in None, "50MB":
        rows = joined(load(source, batch_size=4, num_workers=2, cache=cache, **options))
        for index, pixels in zip(rows["index"] % len(windows), rows["rgb"], strict=True):
            np.testing.assert_array_equal(pixels, alone.sample(index)["rgb"])


def test_a_class_with_two_numbers_is_named(dataset):
    whole = gpuload.Clips(dataset)
    gpuload.Mixture({"a": whole, "b": gpuload.Clips(dataset, classes=[*whole.classes, "more"])})
    swapped = gpuload.Clips(dataset, classes=whole.classes[::-1])
    with pytest.raises(ValueError, match="is 1 in the source 'a', but 0 in 'b'"):
        gpuload.Mixture({"a": whole, "b": swapped})
    heads = gpuload.Mixture({"a": whole.map(dict), "b": swapped.map(dict)})
    assert (heads[0]["label"], heads[len(whole)]["label"]) == (0, 1)


def test_a_source_that_arranges_its_batches_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2, 1), np.float32))
    with pytest.raises(ValueError, match="'s' arranges its own batches"):
        gpuload.Mixture({"s": gpuload.Sequences(tmp_path, sort=True)})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gpuload.Mixture([Numbers()]), "must be a dict"),
        (lambda: gpuload.Mixture({}), "at least one"),
        (lambda: gpuload.Mixture({"a": []}), "'a' has no samples"),
        (lambda: mixture([1, 2], "ab"), "must be a dict"),
        (lambda: mixture({"a": 1}, "ab"), r"for each of \['a', 'b'\]"),
        (lambda: mixture({"a": -1}), "weight of 'a' must be at least 0"),
        (lambda: mixture({"a": 0}), "all weights are 0"),
        (lambda: mixture(None, "a", length=3), "leave out length"),
        (lambda: gpuload.Mixture({"m": mixture()}), "would lose its weights"),
        (lambda: gpuload.Mixture(unlike_sources()), "collated in different ways.*separate=True"),
        (lambda: gpuload.Samples(mixture(), video="v", frames=gpuload.Windows(2)), "its sources"),
        (lambda: gpuload.Joined({"m": mixture()}), "cannot be joined"),
        (lambda: gpuload.Loader(mixture(), shuffle_window=2), "sets the order itself"),
        (lambda: gpuload.Loader(mixture(), batch_sampler=lambda _: [[0]]), "but a TokenBudget"),
        (lambda: gpuload.Loader(mixture(separate=True), **packed()[1]), "makes its own steps"),
        (lambda: gpuload.Loader(mixture(), batch_size=2, **packed()[1]), "leave out batch_size"),
        (lambda: gpuload.Loader(mixture({"a": 1}), **packed()[1]), "one for each"),
        (lambda: gpuload.Loader(mixture(), batch_size={"a": 1}), "separate=True"),
        (lambda: gpuload.Loader(mixture(separate=True), batch_size={"a": 1}), "for each of"),
    ],
)
def test_bad_arguments_are_refused_at_construction(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
