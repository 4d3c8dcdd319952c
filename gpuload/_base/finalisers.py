"""Clean-up at an object's death that does not swallow Ctrl-C, as Python's own finalisers do."""

import weakref
from collections.abc import Callable

from gpuload._native import uninterrupted


class Finaliser(weakref.finalize):  # type: ignore[type-arg]
    """A `weakref.finalize`. Its function is called at most once, even if that is interrupted."""

    __call__ = uninterrupted(weakref.finalize.__call__)


class WhenDiscarded:
    """Calls `action` when it dies, and once more if that call is interrupted."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    @uninterrupted
    def __del__(self) -> None:
        if action := getattr(self, "_action", None):  # Ctrl-C may have ended `__init__`.
            action()
