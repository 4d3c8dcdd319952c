"""The structs of kernels/plan.h as NumPy dtypes, read from the copy that is installed for NVRTC."""

import math
import re
import struct
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gpuload import _native

_SOURCE = Path(_native.__file__).with_name("_kernels").joinpath("plan.h").read_text()
_DECLARATION = re.compile(r"^  (\w+) ([^;]+);(?: +// as `(\w+)`)?", re.MULTILINE)
_MEMBER = re.compile(r"(\w+)(?:\[(\w+)\])?")
_NUMBERS: dict[str, DTypeLike] = {"int": "i4", "unsigned": "u4", "float": "f4", "Offset": "i8"}


def _body(heading: str) -> str:
    return _SOURCE.split(heading + " {")[1].split("};")[0]


def _number(text: str) -> int:
    """A literal, or the name of a constant."""
    if not text.isdigit():
        (text,) = re.findall(rf"constexpr int {text} = (\d+);", _SOURCE)
    return int(text)


def _record(name: str) -> np.dtype[np.void]:
    fields = []
    for kind, members, joint_name in _DECLARATION.findall(_body(f"struct {name}")):
        dtype = _NUMBERS.get(kind) or _record(kind)
        shapes = {m: (_number(size),) if size else () for m, size in _MEMBER.findall(members)}
        if joint_name:
            shapes = {joint_name: (len(shapes),)}
        fields += [(member, dtype, shape) for member, shape in shapes.items()]
    return np.dtype(fields)


MAX_STEPS = _number("kMaxSteps")
AFFINE, HUE, FILL_INSIDE, FILL_OUTSIDE = map(
    re.findall(r"\w+", _body("enum StepKind")).index,
    ("kAffine", "kHue", "kFillInside", "kFillOutside"),
)
PICTURE, STEP, VIEW, JOB, HEADER = map(_record, ("Picture", "Step", "View", "Job", "Header"))

# A VIEW up to its steps, for writing one at a time, where NumPy is slow.
_BEFORE_STEPS = [VIEW[name] for name in VIEW.names or () if name != "steps"]
VIEW_START = struct.Struct("".join(f"{math.prod(f.shape)}{f.base.char}" for f in _BEFORE_STEPS))
