"""The largest pictures and videos that are read."""

from gpuload import _native
from gpuload._base.errors import BadData

MAX_PIXELS = 80_000_000
MAX_PACKETS = 20_000_000


def check_size(width: int, height: int) -> None:
    if max(width, height) > _native.MAX_SIDE or width * height > MAX_PIXELS:
        raise BadData(
            f"the picture is {width}x{height}, past the limit of {_native.MAX_SIDE} pixels a side "
            f"and {MAX_PIXELS:,} in all; store it smaller"
        )
