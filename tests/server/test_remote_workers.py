"""Remote workers and their faults, on a fake Ray whose actors are child processes."""

import os
import random
import signal
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, media
from support.loading import assert_same, load, make_loader, on_host
from support.processes import family, wait_until_gone
from support.serving import connect, server
from support.web import serving

import gpuload
from gpuload import transforms as T

CROP = [T.RandomResizedCrop(16), T.RandomHorizontalFlip()]


@pytest.fixture(autouse=True)
def _fake_ray(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/support/fake_ray")
    monkeypatch.delitem(sys.modules, "ray", raising=False)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    return [str(media.write_video(root / f"{n}.mp4", media.panning(12, seed=n))) for n in range(5)]


def remote(source, count=1, **options):
    options = {"num_workers": 0, "remote_workers": gpuload.ray.Workers(count), **options}
    return make_loader(source, **options)


def load_remotely(source, count=1, **options):
    """Give an epoch's batches, and the statistics."""
    with remote(source, count, **options) as loader:
        return list(map(on_host, loader)), loader.stats()


def numbered(count, act):
    """Make small clips, each of which first calls `act` with its index."""

    def acting(item):
        act(int(item["label"]))
        return item

    return gpuload.Synthetic(count, size=(16, 16), classes=count).map(acting)


def test_every_kind_of_field_arrives_as_a_local_worker_gives_it(videos, device):
    def varied(item):
        count = random.randint(1, 3)
        own = {"tokens": np.arange(count), "grid": np.full((2, 3), count), "text": "a" * count}
        return item | own | {"more": [gpuload.Clip(videos[0], frames=[n]) for n in range(count)]}

    def collate(rows):
        return {"tokens": np.concatenate([row["tokens"] for row in rows]), "last": rows[-1]["text"]}

    mixture = gpuload.Mixture({"a": gpuload.Clips(videos[:2]), "b": gpuload.Clips(videos[2:])})
    options = {"transforms": CROP, "batch_size": 3, "shuffle": True, "collate": collate}
    batches, stats = load_remotely(mixture.map(varied), device=device, **options)
    expected = load(mixture.map(varied), **options)
    for batch in (*batches, *expected):
        batch["counts"], batch["more"] = list(map(len, batch["more"])), np.vstack(batch["more"])
    assert_same(batches, expected)
    assert stats["remote_samples"] == stats["samples"] >= 5


def test_ragged_fields_and_rows_that_lie_apart_with_local_workers_beside():
    pictures = np.stack(media.panning(3, 24, 24))
    rows = [{"rgb": pictures + n, "ids": np.arange(n), "x": np.full(300, n)} for n in range(40)]
    source = gpuload.Samples(rows, pixels="rgb", ragged=("ids",))
    options = {"transforms": CROP, "batch_size": 7, "layout": "TCNHW", "dtype": "uint8"}
    batches, stats = load_remotely(source, num_workers=1, **options)
    assert_same(batches, load(source, **options))
    assert 0 < stats["remote_samples"] < 40


@pytest.mark.needs("obstore")
@pytest.mark.parametrize("kind", ["patches", "buckets", "mixing", "sampler"])
def test_batchers_on_web_storage(videos, kind):
    options = {
        "patches": {"transforms": [*CROP, T.Patchify(4)], "batch_size": 2},
        "buckets": {"buckets": [gpuload.Bucket((24, 32), 4, 2)]},
        "mixing": {"transforms": [*CROP, T.MixUp(num_classes=5)], "batch_size": 3},
        "sampler": {"transforms": CROP, "batch_sampler": lambda epoch: [[4], [0, 1, 3], [2, 2]]},
    }[kind]
    with serving(Path(videos[0]).parent) as web:
        source = gpuload.Clips(web.urls(map(Path, videos)), labels=range(5))
        batches, stats = load_remotely(source, 2, **options)
        assert_same(batches, load(source, **options))
    assert stats["remote_samples"] == stats["samples"]


def signal_the_actor(at, number, marks, index):
    """Send a signal to the actor that loads sample `at`, the first time."""
    if index == at and "FAKE_ACTOR" in os.environ and not (marks / f"{at}").exists():
        (marks / f"{at}").touch()
        os.kill(os.getppid(), number)


def test_killed_and_stopped_actors_change_no_byte_and_none_outlives_the_loader(tmp_path):
    def act(index):
        signal_the_actor(3, signal.SIGKILL, tmp_path, index)
        signal_the_actor(9, signal.SIGSTOP, tmp_path, index)

    source, options = numbered(16, act), {"transforms": CROP, "batch_size": 2, "timeout": 100}
    with remote(source, 2, **options) as loader:
        with pytest.warns(gpuload.LoaderWarning, match=r"worker on .*\(node[01]\) was lost"):
            batches = list(map(on_host, loader))
        processes = family(loader.pid)
        assert loader.stats()["restarts"] == 1  # The stopped one was worked around.
    assert_same(batches, load(source, **options))
    assert sorted(os.listdir(tmp_path)) == ["3", "9"]
    wait_until_gone(processes)


@pytest.mark.slow
def test_a_silent_actor_is_replaced(tmp_path):
    source = numbered(4, partial(signal_the_actor, 2, signal.SIGSTOP, tmp_path))
    with pytest.warns(gpuload.LoaderWarning, match="did not answer for 30 s"):
        assert_same(load_remotely(source, timeout=5)[0], load(source))


def test_a_sample_that_is_slow_everywhere_is_loaded():
    source = numbered(3, lambda index: time.sleep(3 * (index == 1)))
    assert_same(load_remotely(source, 2)[0], load(source))


def test_the_windows_of_an_actor_that_is_not_replaced_go_to_another(videos, tmp_path, variables):
    def act(item):
        signal_the_actor(1, signal.SIGKILL, tmp_path, int(item["clip"]))
        return item

    variables(FAKE_ROOM="2")
    source = gpuload.Clips(videos, frames=gpuload.Windows(2, hop=2)).map(act)
    with pytest.warns(gpuload.LoaderWarning, match="was lost"):
        assert_same(load_remotely(source, 2, batch_size=4)[0], load(source, batch_size=4))


def test_a_sample_is_bad_only_if_it_fails_here_too():
    def act(index):
        if index == 7 or (index == 4 and "FAKE_ACTOR" in os.environ):
            raise FileNotFoundError(f"no file {index}")

    source, options = numbered(9, act), {"batch_size": 3, "on_error": "skip"}
    with pytest.warns(gpuload.LoaderWarning) as warned:
        batches, stats = load_remotely(source, **options)
        assert_same(batches, load(source, **options))
    assert [bad["index"] for bad in stats["skipped_samples"]] == [7]
    assert any("(node0) cannot load what this machine can" in str(w.message) for w in warned)


@pytest.mark.parametrize(
    ("act", "cause"),
    [(lambda: os._exit(3), "exited with status 3"), (lambda: time.sleep(99), "timeout=1 s")],
)
def test_a_sample_that_crashes_or_hangs_is_named(act, cause):
    source = numbered(3, lambda index: index == 1 and act())
    with (
        pytest.warns(gpuload.LoaderWarning),
        pytest.raises(gpuload.SampleError, match=cause) as bad,
    ):
        load_remotely(source, timeout=1)
    assert bad.value.index == 1


def test_a_node_without_the_files_is_named_before_any_batch(videos):
    def elsewhere(item):
        return {"rgb": gpuload.Clip(videos[0] + os.environ.get("FAKE_ACTOR", ""))}

    with remote(gpuload.Clips(videos).map(elsewhere), on_error="skip") as loader:
        with pytest.raises(gpuload.LoaderError, match=r"node .*\(node0\) cannot load what this"):
            next(iter(loader))
        assert loader.stats()["skipped"] == 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"FAKE_VERSION": "0.0.1"}, r"node .*\(node0\): it has gpuload 0.0.1 with PyAV"),
        ({"FAKE_ROOM": "no cluster"}, "no Ray cluster was found"),
        pytest.param({"RAY_ADDRESS": "local"}, "no Ray cluster was found", id="would start one"),
        pytest.param({"FAKE_ROOM": "0"}, "no remote worker for 30 s", marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("ignore:only 0 of 1 remote workers")
def test_a_cluster_that_cannot_work_is_one_error(variables, setting, message):
    variables(**setting)
    with pytest.raises(gpuload.LoaderError, match=message):
        load_remotely(gpuload.Synthetic(2), timeout=1)


def relay_of(loader):
    return next(each for each in family(loader.pid) if "gpuload._remote.relay" in each.cmdline())


def test_the_relay_keeps_no_rows():
    source, sizes = gpuload.Synthetic(200, frames=16, size=(224, 224)), []
    with remote(source, dtype="uint8") as loader:
        for _ in loader:
            sizes.append(relay_of(loader).memory_info().rss)
    assert max(sizes) - sizes[10] < 50 << 20  # 480 MB pass through it


def test_a_server_may_have_remote_workers(socket_path, device):
    workers = f"sys.path.insert(0, {sys.path[0]!r}) or gpuload.ray.Workers(1)"
    options = f"num_workers=0, remote_workers={workers}, device={device!r}"
    loader = f"make_loader(gpuload.Synthetic(4, size=(16, 16)), {options})"
    with server(socket_path, "broadcast", loader, 1), connect(socket_path, 0, device) as trainer:
        assert_same(list(map(on_host, trainer)), load(gpuload.Synthetic(4, size=(16, 16))))
        assert trainer.stats()["remote_samples"] == 4


def test_a_killed_relay_changes_no_byte():
    source = numbered(30, str)
    with remote(source) as loader, pytest.warns(gpuload.LoaderWarning, match="talks to Ray"):
        batches = []
        for batch in loader:
            batches.append(on_host(batch))
            if len(batches) == 2:
                relay_of(loader).kill()
    assert_same(batches, load(source))


def test_what_cannot_work_is_refused_and_no_option_is_shown(videos):
    workers = gpuload.ray.Workers(2, runtime_env={"env_vars": {"KEY": "secret"}})
    assert "secret" not in repr(workers) + repr(workers._settings())
    for options, message in [
        ({"decoder": "gpu"}, "the CPU does"),
        ({"cache": "1MB", "num_workers": 0}, "only local workers"),
    ]:
        with pytest.raises(ValueError, match=message):
            gpuload.Loader(gpuload.Clips(videos), remote_workers=workers, **options)
    with pytest.raises(TypeError, match=r"gpuload\.ray\.Workers"):
        gpuload.Loader([{}], remote_workers=4)
    with pytest.raises(ValueError, match="no lifetime="):
        gpuload.ray.Workers(1, lifetime="detached")
    with pytest.raises(ValueError, match="count"):
        gpuload.ray.Workers(0)
    assert "ray" not in sys.modules
