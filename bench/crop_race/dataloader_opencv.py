"""DataLoader with OpenCV."""

from functools import partial

from bench.crop_race._peers import in_dataloader, with_opencv

stream = partial(in_dataloader, with_opencv)
