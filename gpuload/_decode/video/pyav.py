"""The few calls that differ between PyAV 15 and 19, and that no common call can replace."""

import math
from typing import Any, cast

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer

_MAJOR = int(av.__version__.partition(".")[0])

# Before 19, PyAV must be told to open a file whose tags are not UTF-8. 19 has no such option.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if _MAJOR < 19 else {}
# From 17, the scaler starts threads unless it is told not to.
ONE_THREAD: dict[str, Any] = {"threads": 1} if _MAJOR >= 17 else {}


def skip_stream(stream: Any) -> None:
    """Spare the demuxer from reading a stream. Before 17, PyAV reads its packets and drops them."""
    if _MAJOR >= 17:
        stream.discard = av.stream.Discard.all


def display_matrix(frame: av.VideoFrame) -> list[float]:
    """Give the four numbers of a frame's display matrix that turn and mirror it, row by row."""
    try:
        # The frame's own `side_data` would tie it into a cycle that holds its pixels.
        tag = cast(Any, SideDataContainer)(frame).get("DISPLAYMATRIX")
    except ValueError:  # An older PyAV shows no side data if it has no name for some of it.
        cos, sin = math.cos(math.radians(frame.rotation)), math.sin(math.radians(frame.rotation))
        return [cos, -sin, sin, cos]
    return [1, 0, 0, 1] if tag is None else np.frombuffer(bytes(tag), "i4")[[0, 1, 3, 4]].tolist()
