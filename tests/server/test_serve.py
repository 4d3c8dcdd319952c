"""One loader process for many trainers."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from support.loading import assert_same, load, make_loader, on_host
from support.processes import family, script, wait_until_gone
from support.serving import connect, server
from support.sources import Logged, Numbers

import gpuload

OPTIONS = {"batch_size": 2, "shuffle": True, "seed": 3}
LOADER = f"make_loader(Numbers(21), device='auto', **{OPTIONS})"
DOOMED = """
    from support.serving import connect
    stream = connect(sys.argv[1], 1, sys.argv[2])
    print("connected", flush=True)
    held = next(iter(stream))
    print("holding", flush=True)
    input()
"""


def epochs(stream, count=1):
    return [on_host(batch) for _ in range(count) for batch in stream]


def together(*streams, count=1):
    with ThreadPoolExecutor(len(streams)) as threads:
        return list(threads.map(lambda stream: epochs(stream, count), streams))


def test_shards_equal_private_loaders_and_may_start_first(socket_path, device):
    with ThreadPoolExecutor(2) as threads:
        waiting = [threads.submit(connect, socket_path, rank, device) for rank in range(2)]
        with server(socket_path, "shard", LOADER):
            for rank, future in enumerate(waiting):
                with future.result() as stream:
                    assert (len(stream), stream.batch_size) == (6, 2)
                    expected = load(Numbers(21), 2, rank=rank, world_size=2, **OPTIONS)
                    assert_same(epochs(stream, 2), expected)


def test_a_shard_dies_and_rejoins_from_its_state(socket_path, device):
    expected = load(Numbers(21), rank=1, world_size=2, **OPTIONS)
    with server(socket_path, "shard", LOADER), connect(socket_path, 0, device) as survivor:
        next(iter(survivor))
        state = survivor.state_dict()
        with script(DOOMED, socket_path, device) as doomed:
            assert doomed.stdout.readline() and doomed.stdout.readline()
            with pytest.raises(
                gpuload.LoaderError, match=f"rank 1 is taken by process {doomed.pid}"
            ):
                connect(socket_path, 1)
        assert len(epochs(survivor)) == 6
        with pytest.raises(gpuload.LoaderError, match="from 0 to 1"):
            connect(socket_path, 2)
        with connect(socket_path, 1, device) as again:
            again.load_state_dict(state)
            assert_same(epochs(again), expected[1:])


def test_order_and_bad_samples_reach_the_trainer(socket_path, tmp_path):
    loader = (
        f"make_loader(Faulty({str(tmp_path / 'log')!r}, [4]), order=lambda e: range(3 + 2 * e))"
    )
    with server(socket_path, "shard", loader, trainers=1), connect(socket_path, 0) as stream:
        assert (len(stream), len(epochs(stream)), len(stream)) == (3, 3, 5)
        assert f"rank 0 of {socket_path}, shard" in repr(stream)
        with pytest.raises(gpuload.SampleError, match="sample 4"):
            epochs(stream)


def test_a_served_order_that_is_unseeded_or_hangs_is_an_error(socket_path, monkeypatch):
    loader = "make_loader(Numbers(40), order=careless_order)"
    with server(socket_path, "shard", loader), connect(socket_path, 0) as stream:
        with pytest.raises(gpuload.LoaderError, match="ranks would repeat"):
            epochs(stream)
        monkeypatch.setattr("gpuload._channel.reader.Reader.patience_s", 0.2)
        stream.set_epoch(5)
        with pytest.raises(gpuload.LoaderError, match=r"order of epoch 5 in 0\.2 s"):
            len(stream)


def test_a_broadcast_decodes_once(socket_path, tmp_path, device):
    source = Logged(tmp_path / "log", 21)
    loader = f"make_loader(Faulty({str(source.log)!r}, [], count=21), device='auto', **{OPTIONS})"
    with server(socket_path, "broadcast", loader, trainers=3):
        streams = [connect(socket_path, rank, device) for rank in range(3)]
        for batches in together(*streams, count=2):
            assert_same(batches, load(Numbers(21), 2, **OPTIONS))
    assert len(source.asked()) <= 2 * 21 + 2 * 8


@pytest.mark.standin
@pytest.mark.parametrize("mode", ["shard", "broadcast"])
def test_one_cache_on_a_gpu_of_its_own_feeds_a_gpu_and_the_host(socket_path, dataset, mode):
    options = {"batch_size": 2, "device": "cuda"}
    clips = f"gpuload.Clips({str(dataset)!r})"
    loader = f"make_loader({clips}, loader_device='cuda:1', device_cache='8MB', **{options})"
    with server(socket_path, mode, loader):
        streams = connect(socket_path, 0, "cuda:0"), connect(socket_path, 1, "cpu")
        for rank, batches in enumerate(together(*streams, count=3)):
            share = {"rank": rank, "world_size": 2} if mode == "shard" else {}
            assert_same(batches, load(gpuload.Clips(dataset), 3, **options, **share))
        assert streams[0].stats()["transfer"] == "CUDA IPC, peer access"
        assert streams[0].stats()["cache_hit_rate"] > 0.6


def test_a_broadcast_trainer_dies_and_rejoins_at_the_next_epoch(socket_path, device):
    expected = load(Numbers(21), 3, **OPTIONS)
    with server(socket_path, "broadcast", LOADER), connect(socket_path, 0, device) as survivor:
        batches = iter(survivor)
        with script(DOOMED, socket_path, device) as doomed:
            assert doomed.stdout.readline() and doomed.stdout.readline()
            first = on_host(next(batches))
        with connect(socket_path, 1, device) as again, ThreadPoolExecutor(1) as thread:
            assert again.state_dict()["epoch"] == 1
            rejoined = thread.submit(epochs, again)
            assert_same([first, *map(on_host, batches), *epochs(survivor)], expected[:22])
            assert_same(rejoined.result(), expected[11:22])
        assert_same(epochs(survivor), expected[22:])


def test_the_broadcast_owns_the_position(socket_path):
    expected = load(Numbers(21), 2, **OPTIONS)
    with server(socket_path, "broadcast", LOADER, trainers=1), connect(socket_path, 0) as stream:
        stream.set_epoch(1)
        with pytest.raises(gpuload.LoaderError, match="stands at sample 0 of epoch 0"):
            epochs(stream)
        stream.set_epoch(0)
        assert_same([on_host(next(iter(stream)))], expected[:1])
        assert_same(epochs(stream), expected[11:])  # breaking off an epoch is allowed


def test_a_slow_or_missing_broadcast_trainer_is_named(socket_path):
    with server(socket_path, "broadcast", "make_loader(Numbers(40), timeout=1)", trainers=3):
        fast, slow = connect(socket_path, 0), connect(socket_path, 1)
        with pytest.raises(gpuload.LoaderWarning, match="of 3 trainers came"):
            epochs(fast)
        fast.set_epoch(0)
        with pytest.raises(gpuload.LoaderWarning, match="waits for rank 1"):
            epochs(fast)
        assert fast.stats()["batches"] <= 6
        slow.close()
        assert len(epochs(fast)) == 40


@pytest.mark.parametrize("mode", ["shard", "broadcast"])
@pytest.mark.filterwarnings("ignore:the server's loader process was restarted")
def test_the_served_loader_process_is_replaced(socket_path, device, mode):
    with server(socket_path, mode, LOADER, stderr=subprocess.DEVNULL) as process:
        streams = [connect(socket_path, rank, device) for rank in range(2)]
        before = together(*streams)
        psutil.Process(streams[0].pid).kill()
        for rank, after in enumerate(together(*streams, count=2)):
            share = {"rank": rank, "world_size": 2} if mode == "shard" else {}
            assert_same(before[rank] + after, load(Numbers(21), 3, **share, **OPTIONS))
            assert streams[rank].stats()["restarts"] == 1

        processes = family(process.pid)
        process.kill()
        wait_until_gone(processes)
        with pytest.raises(gpuload.LoaderError, match="has ended"):
            epochs(streams[0], 2)


def test_the_command_reclaims_a_stale_path_and_cleans_up(socket_path, tmp_path):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(socket_path)
    (tmp_path / "job.py").write_text(
        "import gpuload\n"
        "class Few:\n"
        "    __len__ = lambda self: 3\n"
        "    __getitem__ = lambda self, index: {'twice': 2 * index}\n"
        "def make():\n"
        "    return gpuload.Loader(Few(), batch_size=3, num_workers=1)\n"
    )
    command = [sys.executable, "-m", "gpuload", "serve", f"{tmp_path}/job.py:make"]
    with subprocess.Popen(
        [*command, "--address", socket_path], stdout=subprocess.DEVNULL
    ) as process:
        try:
            with connect(socket_path, 0) as stream:
                assert epochs(stream)[0]["twice"].tolist() == [0, 2, 4]
            assert os.stat(socket_path).st_mode & 0o777 == 0o600
            with pytest.raises(gpuload.LoaderError, match=r"running at .* already"):
                gpuload.serve(make_loader(Numbers()), socket_path, trainers=1, mode="shard")
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert not os.path.exists(socket_path)


def test_bad_arguments(socket_path):
    with make_loader(Numbers()) as loader:
        with pytest.raises(ValueError, match="'shard', 'broadcast'"):
            gpuload.serve(loader, socket_path, trainers=1, mode="split")
        with pytest.raises(ValueError, match="path on this machine"):
            gpuload.serve(loader, "tcp://127.0.0.1:5000", trainers=1, mode="shard")
        with pytest.raises(gpuload.LoaderError, match="no server answered"):
            connect(socket_path, 0, timeout=0.2)
        Path(socket_path).write_text("notes")
        with pytest.raises(ValueError, match="is not a socket"):
            gpuload.serve(loader, socket_path, trainers=1, mode="shard")
        assert Path(socket_path).read_text() == "notes"
        assert loader.pid
        with pytest.raises(ValueError, match="has not been started"):
            gpuload.serve(loader, socket_path, trainers=1, mode="shard")
