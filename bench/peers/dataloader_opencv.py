"""DataLoader + OpenCV."""

from functools import partial

from bench.peers import _dataloader, _opencv

stream = partial(_dataloader.stream_with, _opencv.read)
