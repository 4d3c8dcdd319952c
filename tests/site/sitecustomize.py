"""The tests start over a thousand interpreters. This takes a third off the time of each."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)  # The last collections walk through every module.
