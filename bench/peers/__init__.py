"""One module per peer. Each has `stream(setup)`, an endless generator of batches.

Every peer gets its best case: frame counts and file names known in advance, uint8 until the
last step, a reused float buffer, one decoder thread per worker, no antialiasing, and a heap that
keeps its pages, so that a fresh array costs no page faults.
"""

import ctypes

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3

if _mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
    _mallopt(_M_TRIM_THRESHOLD, 1 << 30)
    _mallopt(_M_TOP_PAD, 64 << 20)
    _mallopt(_M_MMAP_THRESHOLD, 32 << 20)
