"""Compares `gpuload.LeRobot` with `LeRobotDataset`, on a data set that LeRobot's own writer made.

    python tests/lerobot_check.py [FOLDER]

lerobot is installed beside gpuload, and FOLDER may hold another release. `make lerobot-check` sets
both up.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

FPS, LENGTHS = 30, (9, 4, 14, 7)
TOP, WRIST, SIDE = (f"observation.images.{name}" for name in ("top", "wrist", "side"))
CAMERAS = {TOP: ("video", 96, 128), WRIST: ("video", 64, 64), SIDE: ("image", 24, 32)}
DEPTHS = {f"observation.images.depth_{kind}": kind for kind in ("video", "image")}
DELTAS = {TOP: [-2 / FPS, 0], SIDE: [0, 1 / FPS], "action": [n / FPS for n in range(8)]}
DELTAS["next.reward"] = [-1 / FPS, 0, 1 / FPS]
SINGLE = {TOP: [1 / FPS], SIDE: [0], "action": [0]}
READINGS = [
    {},
    {"delta_timestamps": DELTAS},
    {"delta_timestamps": SINGLE},
    {"episodes": [0, 1]},
    {"episodes": [3, 1]},
]
BOUND = 2.0  # levels, on average: torchcodec's colour conversion truncates


def record(root):
    """Write a data set with LeRobot, and leave the items that each reading gives."""
    from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset
    from support.media import panning

    features = {
        name: {"dtype": kind, "shape": (*size, 3), "names": ["height", "width", "channels"]}
        for name, (kind, *size) in CAMERAS.items()
    }
    numbers = {"action": ("float32", 6), "next.reward": ("float32", 1), "next.done": ("bool", 1)}
    numbers |= {"joints": ("float64", 2, 3), "gripper": ("int32", 2)}
    for name, (kind, *shape) in numbers.items():
        features[name] = {"dtype": kind, "shape": tuple(shape), "names": None}
    depths = DEPTHS if CODEBASE_VERSION == "v3.0" else {}
    for name, kind in depths.items():
        features[name] = features[WRIST] | {"dtype": kind, "shape": (64, 64, 1)}
        features[name]["info"] = {"is_depth_map": True}
    writer = LeRobotDataset.create("local/check", FPS, features, root=root / "data")
    rng = np.random.default_rng(0)
    for episode, length in enumerate(LENGTHS):
        films = {k: panning(length, w, h, episode) for k, (_, h, w) in CAMERAS.items()}
        for step in range(length):
            frame = {name: film[step] for name, film in films.items()}
            for name, (kind, *shape) in numbers.items():
                frame[name] = (rng.integers(-8, 9, shape) / 4).astype(kind)
            frame |= {name: rng.integers(100, 9000, (64, 64, 1), np.uint16) for name in depths}
            task = f"task \N{NUMERO SIGN} {episode % 3}"
            if CODEBASE_VERSION == "v3.0":
                writer.add_frame(frame | {"task": task})
            else:
                writer.add_frame(frame, task=task)
        writer.save_episode()
    getattr(writer, "finalize", str)()
    readers = (LeRobotDataset("local/check", root / "data", **reading) for reading in READINGS)
    items = [
        [{key: np.asarray(value) for key, value in reader[i].items()} for i in range(len(reader))]
        for reader in readers
    ]
    (root / "items").write_bytes(pickle.dumps((CODEBASE_VERSION, items)))


def compare(root):
    import gpuload

    version, readings = pickle.loads((root / "items").read_bytes())
    for reading, items in zip(READINGS, readings, strict=True):
        robot = gpuload.LeRobot(root / "data", **reading)
        [batch] = gpuload.Loader(robot, batch_size=len(robot), layout="NTCHW", device="cpu")
        batch = dict(batch, index=batch["dataset_index"])
        assert set(batch) - {"valid", "dataset_index"} == set(items[0]), (batch.keys(), items[0])
        worst = 0
        for key in items[0]:
            ours, theirs = np.asarray(batch[key]), np.stack([item[key] for item in items])
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), key
            if key in CAMERAS:
                worst = max(worst, 255 * abs(ours - theirs).mean(axis=(-3, -2, -1)).max())
            elif DEPTHS.get(key) == "video":  # torch rounds its exponential differently
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=1)
            else:
                np.testing.assert_array_equal(ours, theirs, err_msg=key)
        print(f"{version}, {list(reading)}: {len(items)} timesteps agree; pixels by {worst:.2f}")
        assert worst < BOUND


def main(*folders):
    with tempfile.TemporaryDirectory() as root:
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": root, "PYTHONPATH": os.pathsep.join(folders)}
        command = [sys.executable, __file__, "--record", root]
        done = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr[-4000:])
        compare(Path(root))


if __name__ == "__main__":
    record(Path(sys.argv[2])) if sys.argv[1:2] == ["--record"] else main(*sys.argv[1:])
