"""The structs of kernels/plan.h, as NumPy dtypes."""

import struct

import numpy as np

MAX_STEPS = 12
AFFINE, HUE, FILL_INSIDE, FILL_OUTSIDE = range(4)

PLANE = np.dtype(
    [
        ("offset", "i8"),
        ("stride", "i4"),
        ("window", "i4", 4),
        ("siting", "f4", 4),
        ("unused", "i4"),
    ]
)
PICTURE = np.dtype(
    [
        ("planes", PLANE, 3),
        ("plane_count", "i4"),
        ("size", "i4", 2),
        ("cached", "i4"),
        ("to_rgb", "f4", (3, 4)),
    ]
)
STEP = np.dtype(
    [
        ("kind", "i4"),
        ("clamp", "i4"),
        ("values", "f4", 12),
        ("amount", "f4"),
        ("seed", "u4"),
        ("rectangle", "i4", 4),
    ]
)
VIEW = np.dtype(
    [
        ("strides", "i8", 3),
        ("box", "f4", 4),
        ("frame_size", "i4", 2),
        ("out_size", "i4", 2),
        ("flip", "i4"),
        ("channels", "i4"),
        ("dtype", "i4"),
        ("step_count", "i4"),
        ("mean_step", "i4"),
        ("tile", "i4"),
        ("scale", "f4", 3),
        ("bias", "f4", 3),
        ("steps", STEP, MAX_STEPS),
    ]
)
JOB = np.dtype([("out", "i8"), ("picture", "i4"), ("view", "i4"), ("invert", "i4"), ("mean", "f4")])
HEADER = np.dtype(
    [
        ("pictures", "i8"),
        ("views", "i8"),
        ("jobs", "i8"),
        ("picture_count", "i4"),
        ("job_count", "i4"),
    ]
)

# A VIEW up to its steps, for writing one at a time, where NumPy is slow.
VIEW_START = struct.Struct("<3q4f10i6f")
