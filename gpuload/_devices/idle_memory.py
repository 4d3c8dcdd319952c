"""Device memory that a framework keeps cached, though no array uses it."""

import sys
from contextlib import suppress


def give_back() -> None:
    """Empty the caches of the frameworks that this process has imported. JAX has no such call.

    They do so themselves only when one of their own allocations fails.
    """
    # Each may refuse, as during a graph capture; the allocation then fails with its own error.
    with suppress(Exception):
        sys.modules["torch"].cuda.empty_cache()
    with suppress(Exception):
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
