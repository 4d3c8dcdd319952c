"""A trainer of the `proc_load.py` protocol on PyCUDA, and what its buffer should hold."""

import multiprocessing
import re
import socket
from pathlib import Path

import numpy as np
import zmq
from PIL import Image

from gpuload.compat import fun_load

PATIENCE_S = 90
SPARE = 7  # floats after the batch that belong to the trainer
UNTOUCHED = 12345.0


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Trainer:
    def __init__(self, method="spawn", *, daemon=True, port=None, **options):
        context = multiprocessing.get_context(method)
        self.config = {
            "queue_t2l": context.Queue(1),
            "queue_l2t": context.Queue(1),
            "num_seq": 2,
            "num_timesteps": 3,
            "img_scale_x": 15,
            "img_scale_y": 22,
            "gpu": "gpu0",
            "modal": "rgb",
            "num_workers": 1,
            **options,
        }
        self.port = port or free_port()
        self.process = context.Process(
            target=fun_load, args=(self.config, self.port), daemon=daemon
        )
        self.process.start()
        self._context = self._buffer = None
        self._zmq = zmq.Context()

    @property
    def shape(self):
        c = self.config
        channels = 3 if c["modal"] == "rgb" else 10
        return channels, c["img_scale_x"], c["img_scale_y"], c["num_seq"] * c["num_timesteps"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.join()
        self._zmq.destroy(linger=0)
        if self._context:
            try:
                self._buffer.free()  # the stand-in refuses while another process has it open
            finally:
                self._context.pop()
                self._context.detach()

    def send(self, message):
        self._socket = self._zmq.socket(zmq.PAIR)
        self._socket.connect(f"tcp://127.0.0.1:{self.port}")
        self._socket.send_pyobj(message)

    def share(self, gpu=0):
        import pycuda.driver as driver
        from pycuda.gpuarray import GPUArray

        driver.init()
        self._context = driver.Device(gpu).make_context()
        self._buffer = driver.to_device(np.full(np.prod(self.shape) + SPARE, UNTOUCHED, "f4"))
        self._context.synchronize()
        array = GPUArray(self.shape, np.float32, gpudata=self._buffer)
        self.send((array.shape, array.dtype, driver.mem_get_ipc_handle(array.ptr)))
        return self

    def put(self, *items):
        for item in items:
            self.config["queue_t2l"].put(item, timeout=PATIENCE_S)

    def get(self):
        return self.config["queue_l2t"].get(timeout=PATIENCE_S)

    def read(self):
        import pycuda.driver as driver

        floats = driver.from_device(self._buffer, int(np.prod(self.shape)) + SPARE, np.float32)
        assert (floats[-SPARE:] == UNTOUCHED).all()
        return floats[:-SPARE].reshape(self.shape)

    def batch(self, folders, rand_param):
        self.put(np.array([str(folder) for folder in folders]), rand_param, "calc_finished")
        assert self.get() == "copy_finished"
        return self.read()


def _files(folder, pattern):
    names = [path for path in Path(folder).iterdir() if re.fullmatch(pattern, path.name)]
    names.sort(key=lambda path: int(re.search(r"\d+", path.name)[0]))
    return names + names[-1:] * (16 - len(names))


def _clip(config, folder, draw):
    """(T, H, W, C), before the mirror."""
    steps, size = config["num_timesteps"], (config["img_scale_y"], config["img_scale_x"])

    def read(path):
        with Image.open(path) as image:
            return np.asarray(image.resize(size, Image.BILINEAR), np.float32)

    def places(n, margin):
        s = 0 if n <= 32 else int(draw * (n - 32))
        return [s + (int(t * ((n - s - margin) / (steps - 1))) if t else 0) for t in range(steps)]

    if config["modal"] == "rgb":
        files = _files(folder, r"img_\d+\.jpg")
        rgb = np.array([read(files[5 + i]) for i in places(len(files), 10)])
        return rgb[..., ::-1] - (104, 117, 123)
    xs, ys = (_files(folder, rf"flow_{axis}_\d+\.jpg") for axis in "xy")
    stacks = [[read(f[i + k]) for k in range(5) for f in (xs, ys)] for i in places(len(xs), 5)]
    return np.array(stacks).transpose(0, 2, 3, 1) - 128


def expected(config, folders, rand_param):
    clips = []
    for folder, draw, mirrored in zip(folders, rand_param[2], rand_param[3], strict=False):
        clip = _clip(config, folder, draw)
        if mirrored:
            clip = clip[:, :, ::-1]
            if config.get("negate_flow_x") and config["modal"] != "rgb":
                clip[..., ::2] = 255 - (clip[..., ::2] + 128) - 128
        clips.append(clip)
    blank = np.full_like(clips[0], 0 if config["modal"] == "rgb" else -128)
    clips += [blank] * (config["num_seq"] - len(clips))
    return np.concatenate(clips).swapaxes(0, 3)
