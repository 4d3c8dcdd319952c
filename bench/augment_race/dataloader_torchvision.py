"""DataLoader with torchvision v2."""

from functools import partial

from bench.augment_race._torchvision import read
from bench.peers._dataloader import stream_with

stream = partial(stream_with, read)
