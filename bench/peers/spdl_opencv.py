"""SPDL's threads + OpenCV, which releases the GIL."""

from functools import partial

from bench.peers import _opencv, _spdl

stream = partial(_spdl.stream_with, _opencv.read)
