"""Finding the boxes of an MP4."""

from collections.abc import Callable, Iterator

Span = tuple[int, int]  # where the body of a box or an element starts and ends

MOST_CHILDREN = 1000


def boxes(
    read: Callable[[int, int], bytes], span: Span, name: bytes | None, *below: bytes
) -> Iterator[Span]:
    """The boxes at the end of this path of names."""
    place, end = span
    for _ in range(MOST_CHILDREN):
        if place + 8 > end:
            return
        head = read(place, 16)
        size, start = int.from_bytes(head[:4]) or end - place, place + 8
        if size == 1:
            size, start = int.from_bytes(head[8:]), place + 16
        place = min(max(place + size, start), end)
        if name in (None, head[4:8]):
            yield from boxes(read, (start, place), *below) if below else [(start, place)]
