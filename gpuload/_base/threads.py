"""Starting threads whose death is never silent."""

import threading
from collections.abc import Callable

from gpuload._base.errors import LoaderError, describe


def start_thread(
    name: str, work: Callable[[], object], failed: Callable[[LoaderError], object]
) -> threading.Thread:
    """Run `work` on a daemon thread. If it raises, `failed` is called there with the cause.

    Whoever waits for the thread must learn of the failure from `failed`, or would wait for ever.
    """

    def run() -> None:
        try:
            work()
        except BaseException as cause:
            error = LoaderError(f"gpuload's {name} thread failed: {describe(cause)}")
            error.__cause__ = cause
            failed(error)

    thread = threading.Thread(target=run, name=f"gpuload-{name}", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise LoaderError(
            f"gpuload's {name} thread cannot start ({error}); raise the limit on processes, "
            "with `ulimit -u` or the container's pids limit"
        ) from None
    return thread
