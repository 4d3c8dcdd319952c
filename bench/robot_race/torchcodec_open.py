"""Bare torchcodec with its decoders kept open. A picture is copied once, into shared memory."""

import math
from collections.abc import Generator
from functools import cached_property

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset
from torchcodec.decoders import VideoDecoder

from bench.episodes import action_of
from bench.robot_race import CAMERAS, CHUNK, HEIGHT, TIMESTEPS, WIDTH, as_batch, video_of
from bench.robot_race._dataloader import batches_of
from bench.workloads import FRAME_COUNT, Batch, Setup


class _Timesteps(Dataset):
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def __len__(self) -> int:
        return TIMESTEPS

    @cached_property
    def _decoders(self) -> list[VideoDecoder]:
        videos = (video_of(self._setup.folder, camera) for camera in CAMERAS)
        return [VideoDecoder(video, dimension_order="NHWC") for video in videos]

    def __getitems__(self, indices: list[int]) -> dict[str, torch.Tensor]:
        """The pictures lie with their channels last, as they are decoded."""
        index = np.array(indices)
        steps = np.minimum(index[:, None] + np.arange(CHUNK), _last_of_episode(index[:, None]))
        batch = {"index": torch.from_numpy(index), "action": torch.from_numpy(action_of(steps))}
        shape = len(indices), HEIGHT, WIDTH, 3
        for camera, decoder in zip(CAMERAS, self._decoders, strict=True):
            storage = torch.UntypedStorage._new_shared(math.prod(shape))
            batch[camera] = torch.empty(0, dtype=torch.uint8).set_(storage).view(shape)
            for number, row in zip(indices, batch[camera], strict=True):
                row.copy_(decoder[number])
        return batch


def _last_of_episode(index: np.ndarray) -> np.ndarray:
    return index - index % FRAME_COUNT + FRAME_COUNT - 1


def stream(setup: Setup) -> Generator[Batch, None, None]:
    """uint8 crosses to the trainer, which makes floats in one pass into a reused buffer."""
    floats = np.empty((len(CAMERAS), setup.batch_size, HEIGHT, WIDTH, 3), np.float32)

    def finished(batch: dict[str, torch.Tensor]) -> dict[str, np.ndarray]:
        arrays = {name: tensor.numpy() for name, tensor in batch.items()}
        for camera, target in zip(CAMERAS, floats, strict=True):
            if setup.workload.name == "float32":
                levels, rows = (each.reshape(-1, 3 * WIDTH) for each in (arrays[camera], target))
                cv2.addWeighted(levels, 1 / 255, levels, 0, 0, rows, cv2.CV_32F)
                arrays[camera] = target
            arrays[camera] = arrays[camera].transpose(0, 3, 1, 2)
        return arrays

    cv2.setNumThreads(0)
    batches = batches_of(_Timesteps(setup), setup, collate_fn=lambda batch: batch)
    yield from map(as_batch, map(finished, batches))
