"""What the CUDA kernel's grid must cover, for one sample's plan or for a batch of them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpuload._plan.tiles import NARROW, WIDE, Tile


class Launch(NamedTuple):
    """`jobs` is the most that a row has, and `tiles` holds every tile that a view may name."""

    rows: int
    jobs: int
    width: int
    height: int
    needs_mean: bool
    tiles: Collection[int] = WIDE, NARROW

    @classmethod
    def stacked(cls, rows: Sequence["Launch"]) -> "Launch":
        """The rows of a batch all have the same output size."""
        jobs, needs_mean = max(row.jobs for row in rows), any(row.needs_mean for row in rows)
        tiles = {tile for row in rows for tile in row.tiles}
        return cls(len(rows), jobs, rows[0].width, rows[0].height, needs_mean, tiles)

    def grid(self, tile: Tile) -> tuple[int, int, int]:
        return tile.needed(self.width, self.height), self.jobs, self.rows
