"""Random timesteps of a LeRobot data set, against LeRobotDataset and bare torchcodec.

Exits with 1 if a contender fails or gives wrong output.
"""

import sys
from functools import cache
from pathlib import Path

import av
import numpy as np

from bench import one_race
from bench.contenders import OURS, Contender
from bench.episodes import action_of
from bench.reference import WrongOutputError, to_rgb
from bench.robot_race import CAMERAS, CHUNK, HEIGHT, WIDTH, WORKLOADS, video_of
from bench.workloads import FRAME_COUNT, Batch, Setup

CONTENDERS = {
    OURS: Contender("gpuload", "bench.robot_race.ours"),
    "lerobot": Contender("LeRobotDataset", "bench.robot_race.lerobot_dataset"),
    "torchcodec": Contender("torchcodec, kept open", "bench.robot_race.torchcodec_open"),
}
_TIMESTEPS_CHECKED = 6


@cache
def _planes(video: Path) -> list[av.VideoFrame]:
    with av.open(str(video)) as container:
        return list(container.decode(video=0))


def check(batch: Batch, setup: Setup, bound: float) -> float:
    """Against a sequential decode, in which the frames before and after must be no nearer."""
    errors, scale = [], 255 if setup.workload.name == "float32" else 1
    for index, action, *pictures in list(batch.jobs)[:_TIMESTEPS_CHECKED]:
        last = index - index % FRAME_COUNT + FRAME_COUNT - 1
        if not np.array_equal(action, action_of(np.minimum(index + np.arange(CHUNK), last))):
            raise WrongOutputError(f"the actions of timestep {index} are wrong")
        for camera, picture in zip(CAMERAS, pictures, strict=True):
            if (picture.shape, picture.dtype) != ((3, HEIGHT, WIDTH), setup.workload.name):
                raise WrongOutputError(f"got {picture.dtype} {picture.shape}")
            frames, levels = _planes(video_of(setup.folder, camera)), picture.transpose(1, 2, 0)
            near = (frames[(index + shift) % len(frames)] for shift in (0, -1, 1))
            own, *others = (
                np.abs(levels * np.float32(scale) - to_rgb(each.to_ndarray())).mean()
                for each in near
            )
            if not own < bound or min(others) < 0.8 * own:
                raise WrongOutputError(f"mean error {own:.2f} levels in timestep {index}")
            errors.append(float(own))
    return max(errors)


if __name__ == "__main__":
    sys.exit(one_race.main(__doc__, CONTENDERS, WORKLOADS, check, batch_size=16))
