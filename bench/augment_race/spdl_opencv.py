"""SPDL with OpenCV."""

from functools import partial

from bench.augment_race._opencv import read
from bench.peers._spdl import stream_with

stream = partial(stream_with, read)
