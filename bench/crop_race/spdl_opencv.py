"""SPDL with OpenCV."""

from functools import partial

import spdl.pipeline  # noqa: F401 (so that its absence shows)

from bench.crop_race._peers import in_spdl, with_opencv

stream = partial(in_spdl, with_opencv)
