"""DataLoader with torchvision v2."""

from functools import partial

from bench.crop_race._peers import in_dataloader, with_torchvision

stream = partial(in_dataloader, with_torchvision)
