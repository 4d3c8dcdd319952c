"""DataLoader with timm."""

from functools import partial

from bench.augment_race._timm import read
from bench.peers._dataloader import stream_with

stream = partial(stream_with, read)
