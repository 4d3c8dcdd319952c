"""`fun_load`, with PyCUDA as the trainer."""

import os
import pickle
import signal
import socket
import subprocess

import numpy as np
import psutil
import pytest
from support.loading import python_command, run_python, wait_until
from support.media import scenery, write_frames
from support.proc_load import PATIENCE_S, UNTOUCHED, Trainer, expected, free_port

import gpuload
from gpuload._compat import greeting, inputs

pytestmark = pytest.mark.standin

SHAPE = (3, 15, 22, 6)
HANDLE = bytes(range(192, 256))
PLAIN = np.zeros((4, 2))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """By frame count. No two frames are alike, numbers are unpadded, and there are strays."""
    root, made = tmp_path_factory.mktemp("proc_load"), {}
    for count, size in ((3, (40, 30)), (16, (40, 30)), (33, (18, 12)), (70, (160, 120))):
        folder = made[count] = root / f"clip {count}"
        for number, name in enumerate(("img", "flow_x", "flow_y")):
            frames = [scenery(*size, seed=1000 * count + 100 * number + i) for i in range(count)]
            frames = [frame[..., 0] if number else frame for frame in frames]
            write_frames(folder, frames, name + "_{}.jpg")
        for stray in (".DS_Store", "Thumbs.db", "n_frames"):
            (folder / stray).write_text("stray")
    return made


def check_batch(trainer, chosen, seed=0):
    rand_param = np.random.default_rng(seed).random((6, len(chosen)))
    rand_param[3] = (np.arange(len(chosen)) + seed) % 2
    error = np.abs(trainer.batch(chosen, rand_param) - expected(trainer.config, chosen, rand_param))
    assert error.mean(axis=(1, 2)).max() < 1.5  # of each plane, in levels
    assert trainer.config["modal"] == "rgb" or error.max() < 2


def descendants(pid):
    return psutil.Process(pid).children(recursive=True)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "options",
    [
        {"num_timesteps": 16, "gpu": "gpu1"},
        {"num_timesteps": 40, "negate_flow_x": True, "num_workers": 4},
        {"num_timesteps": 1},
        {"modal": "flow", "num_timesteps": 6, "num_workers": 3},
        {"modal": "temporal", "negate_flow_x": True},
    ],
    ids=["rgb", "more steps than files", "one step", "flow", "negated flow"],
)
def test_the_buffer_holds_the_numbers_of_proc_load(folders, options):
    with Trainer(num_seq=3, **options) as trainer:
        trainer.share(gpu=int(trainer.config["gpu"][-1]))
        for seed, counts in enumerate([(3, 16, 33), (70, 70, 16), (33, 3, 70), (70,)]):
            check_batch(trainer, [folders[count] for count in counts], seed)


def test_the_copy_starts_after_calc_finished_and_ends_before_copy_finished(folders, monkeypatch):
    monkeypatch.setenv("STANDIN_DELAY_COPY_MS", "300")
    chosen = [folders[16], folders[3]]
    with Trainer() as trainer:
        trainer.share()
        before = trainer.batch(chosen, PLAIN)
        assert (before != UNTOUCHED).all()
        trainer.put(np.array([os.fsencode(folder) for folder in chosen[::-1]]), PLAIN)
        trainer.process.join(1)
        np.testing.assert_array_equal(trainer.read(), before)
        trainer.put("calc_finished")
        assert trainer.get() == "copy_finished"
        np.testing.assert_array_equal(trainer.read(), np.roll(before, 3, axis=3))


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_it_works_as_a_daemon_of_a_trainer_that_has_initialised_cuda(folders, method):
    script = """
        import numpy as np, pycuda.autoinit
        from support.proc_load import Trainer, expected

        with Trainer(sys.argv[1], gpu="gpu1") as trainer:  # the buffer is on the other GPU
            arguments = sys.argv[2:], np.ones((4, 2))
            error = trainer.share().batch(*arguments) - expected(trainer.config, *arguments)
            print(np.abs(error).mean())
    """
    assert float(run_python(script, method, folders[70], folders[3])) < 1.5


def test_nothing_outlives_a_killed_trainer(folders):
    script = """
        import numpy as np
        from support.proc_load import Trainer

        trainer = Trainer("fork", daemon=False).share()
        trainer.batch(sys.argv[1:], np.ones((4, 2)))
        print("running", flush=True)
        sys.stdin.read()
    """
    command = python_command(script, folders[3])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as trainer:
        assert trainer.stdout.readline() == b"running\n"
        family = descendants(trainer.pid)
        trainer.kill()
    assert len(family) >= 3
    wait_until(lambda: all(map(has_ended, family)))


def test_a_killed_worker_is_replaced_and_a_killed_engine_is_an_error(folders):
    chosen = [folders[70], folders[33]]
    with Trainer() as trainer:
        check_batch(trainer.share(), chosen)
        engine, _, worker = descendants(trainer.process.pid)
        worker.send_signal(signal.SIGKILL)
        check_batch(trainer, chosen, seed=1)
        engine.send_signal(signal.SIGKILL)
        with pytest.raises(gpuload.LoaderError, match="killed by SIGKILL"):
            trainer.batch(chosen, PLAIN)


def test_a_bad_clip_is_raised_in_the_trainer_and_ends_the_loader(folders, tmp_path):
    with Trainer(daemon=False, num_workers=3) as trainer:
        with pytest.raises(gpuload.SampleError, match="no such folder") as caught:
            trainer.share().batch([folders[3], tmp_path / "absent"], PLAIN)
        assert (caught.value.index, caught.value.path) == (1, str(tmp_path / "absent"))
        assert (trainer.read() == UNTOUCHED).all()
        trainer.process.join(PATIENCE_S)
        assert trainer.process.exitcode == 1


@pytest.mark.parametrize(
    ("options", "items", "message"),
    [
        ({"gpu": "gpu10"}, [], "there is no cuda:10"),
        ({"num_seq": 1, "img_scale_x": 0}, [], "img_scale_x.* at least 1, not 0"),
        ({}, [["a"], PLAIN, "done"], "'calc_finished' must follow rand_param, not 'done'"),
    ],
)
def test_mistakes_are_raised_in_the_trainer(options, items, message):
    with Trainer(**options) as trainer, pytest.raises(gpuload.LoaderError, match=message):
        trainer.share().put(*items)
        trainer.get()


def test_a_port_in_use_is_raised_in_the_trainer():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        Trainer(port=taken.getsockname()[1]) as trainer,
        pytest.raises(gpuload.LoaderError, match="its own sock_data_2"),
    ):
        trainer.get()


def test_it_listens_on_loopback_alone_and_runs_no_pickled_call(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with Trainer() as trainer:
        sockets = psutil.Process(trainer.process.pid).net_connections
        wait_until(sockets, PATIENCE_S)
        assert [tuple(each.laddr) for each in sockets()] == [("127.0.0.1", trainer.port)]
        trainer.send((SHAPE, MakesFolder(), HANDLE))
        with pytest.raises(gpuload.LoaderError, match=r"refused.*mkdir"):
            trainer.get()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_spelling_of_the_pickle_is_read(protocol):
    for message in (
        (SHAPE, np.dtype("float32"), bytearray(HANDLE)),
        (list(SHAPE), np.float32, HANDLE),
        (tuple(np.array(SHAPE)), "float32", HANDLE),
    ):
        assert greeting.read_handle(pickle.dumps(message, protocol), SHAPE) == HANDLE


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ((SHAPE, np.dtype("float64"), HANDLE), "must be float32, not '<f8'"),
        ((SHAPE, np.dtype(">f4"), HANDLE), "must be float32"),
        (((3, 15, 22, 5), "float32", HANDLE), r"config describes \(3, 15, 22, 6\)"),
        (((3, 22, 15, 6), "float32", HANDLE), "make them agree"),
        ((SHAPE, "float32", HANDLE[1:]), "not 64 bytes"),
        ((SHAPE, "float32", np.zeros(64, "u1")), "not 64 bytes"),
        ((SHAPE, np.float64, HANDLE), "names 'numpy.float64'"),
        ((SHAPE, "float32"), "refused"),
        (bytes(5000), "it has 5,0"),
    ],
    ids=range(9),
)
def test_other_pickles_are_refused(message, complaint):
    with pytest.raises(gpuload.LoaderError, match=complaint):
        greeting.read_handle(pickle.dumps(message), SHAPE)


@pytest.mark.parametrize("shape", [(3, 15, 22, 2, 3), (990, 6), (5940,)])
def test_axes_may_be_split_or_merged(shape):
    assert greeting.read_handle(pickle.dumps((shape, "float32", HANDLE)), SHAPE) == HANDLE


def test_only_this_users_processes_are_heard():
    """Root plays the other user; anyone else has the port expect another user than itself."""
    script = """
        import os, socket, time, zmq
        from concurrent.futures import ThreadPoolExecutor
        from unittest import mock
        from gpuload._compat.port import first_message

        port, user = int(sys.argv[1]), os.geteuid()
        heard = ThreadPoolExecutor().submit(first_message, port)
        while socket.socket().connect_ex(("127.0.0.1", port)):
            time.sleep(0.01)
        with mock.patch("os.geteuid", return_value=user and user + 1):
            os.seteuid(user or 65534)
            stranger = socket.socket()
            os.seteuid(user)
            stranger.connect(("127.0.0.1", port))
            print(stranger.recv(1))  # ZeroMQ would greet it
        with zmq.Context() as context, context.socket(zmq.PAIR) as trainer:
            trainer.connect(f"tcp://127.0.0.1:{port}")
            trainer.send(b"ours")
        print(heard.result())
    """
    assert run_python(script, free_port()).split() == ["b''", "b'ours'"]


@pytest.mark.parametrize("given", ["calc_finished", [], ["a", "b", "c"], PLAIN, None])
def test_a_batch_starts_with_its_folders(given):
    with pytest.raises(gpuload.LoaderError, match="1 to num_seq=2 folder paths"):
        inputs.read_folders(given, 2)


@pytest.mark.parametrize("given", ["calc_finished", np.zeros((3, 2)), np.zeros((6, 1)), None])
def test_rand_param_has_a_column_for_each_clip(given):
    with pytest.raises(gpuload.LoaderError, match="at least 4 rows of 2"):
        inputs.read_clips([b"a", b"b"], given)
