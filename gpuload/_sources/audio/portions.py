"""Which pieces are in memory together, where they lie, and the order of their windows.

An epoch lines up all pieces and cuts the line into portions. These take the two halves of the store
in turn, so that one is filled while the other is used. All of it is a pure function of the seed
and the epoch: the loader process orders the windows, and each worker finds the same places.
"""

import bisect
import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuload._io.paths import SharesArrays
from gpuload._plan.order import Arrangement, OrderRequest
from gpuload._sources.audio.pieces import Pieces, places_in_runs
from gpuload._sources.audio.store import CELL_BYTES, COST_OF_A_CELL, Place

Numbers = NDArray[np.int64]

_LINE_STREAM = 0x61756469  # apart from the loader's random streams


@dataclass(frozen=True)
class Schedule:
    """Portion p is `line[cuts[p] : cuts[p + 1]]`, and `shares[p]` of the windows come before it.

    `portion`, `cell` and `cells` are by piece.
    """

    line: Numbers
    cuts: list[int]
    shares: list[float]
    portion: Numbers
    cell: Numbers
    cells: Numbers

    def place(self, piece: int) -> Place:
        return Place(piece, int(self.cell[piece]), int(self.cells[piece]))

    def reached(self, progress: float) -> tuple[int, float]:
        """The portion in use when this share of the epoch is over, and the share of it that is."""
        portion = bisect.bisect_right(self.shares, progress) - 1
        begins, ends = self.shares[portion : portion + 2]
        return portion, (progress - begins) / (ends - begins)


class Portions(SharesArrays):
    """`groups` numbers the speaker or recording of each piece from 0, if steps keep to one.

    `store_cells` is 0 if `memory` is too small to be of use.
    """

    def __init__(self, pieces: Pieces, memory: int, groups: Numbers | None) -> None:
        self.pieces = pieces
        self.groups = groups
        self.cells = -(-pieces.nbytes // CELL_BYTES)
        total, largest = int(self.cells.sum()), int(self.cells.max())
        room = memory // COST_OF_A_CELL
        self.count, self.store_cells = 1, total if total <= room else 0
        if total > room >= 4 * largest:
            # A portion has the pieces that begin in its share of the line, so it may run one over.
            self.count = -(-total // (room // 2 - largest))
            self.store_cells = room // 2 * 2

    def half(self, epoch: int, portion: int) -> int:
        return (epoch * self.count + portion) % 2 if self.count > 1 else 0

    def schedule(self, seed: int, epoch: int, shuffle: bool) -> Schedule:
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_LINE_STREAM, epoch)))
        line = rng.permutation(len(self.pieces)) if shuffle else np.arange(len(self.pieces))
        if self.groups is not None:
            count = int(self.groups.max()) + 1
            ranks = rng.permutation(count) if shuffle else np.arange(count)
            line = line[np.argsort(ranks[self.groups[line]], kind="stable")]
        ends = np.cumsum(self.cells[line])
        starts = ends - self.cells[line]
        portions = starts * self.count // ends[-1]
        cuts = portions.searchsorted(np.arange(self.count + 1))
        halves = (self.half(epoch, 0) + portions) % 2
        portion, cell = np.empty_like(line), np.empty_like(line)
        portion[line] = portions
        cell[line] = starts - starts[cuts[portions]] + halves * (self.store_cells // 2)
        before = np.append(0, np.cumsum(self.pieces.windows[line]))
        shares = (before[cuts] / before[-1]).tolist()
        return Schedule(line, cuts.tolist(), shares, portion, cell, self.cells)


class PortionOrder(Arrangement):
    """Portion after portion, shuffled within each. With groups, whole steps are shuffled."""

    def __init__(self, portions: Portions, group: str | None) -> None:
        self._portions = portions
        self.groups = group is not None
        # Saved states hold this text, so its wording is fixed.
        self.name = f"{portions.count} packs" + (f" by {group}" if group else "")

    def length(self, step: int, drop_last: bool) -> int:
        pieces, groups = self._portions.pieces, self._portions.groups
        if groups is None:
            return pieces.total_windows
        sizes = np.bincount(groups, pieces.windows).astype(np.int64)
        return int(_steps(sizes, step, drop_last).sum()) * step

    def order(self, request: OrderRequest) -> tuple[Numbers, NDArray[np.bool_] | None]:
        pieces, groups = self._portions.pieces, self._portions.groups
        schedule = self._portions.schedule(request.seed, request.epoch, request.shuffle)
        line = schedule.line
        counts = pieces.windows[line]
        edges = np.append(0, np.cumsum(counts))
        indices = np.repeat(pieces.first[line] - edges[:-1], counts) + np.arange(edges[-1])
        portion_edges = edges[schedule.cuts]
        group_edges = portion_edges[[0, -1]]
        if groups is not None:
            group_edges = edges[np.flatnonzero(np.diff(groups[line], prepend=-1, append=-1))]
        if request.shuffle:
            _shuffle_runs(indices, np.union1d(portion_edges, group_edges), request.rng)
        if groups is None:
            return indices, None

        sizes = np.diff(group_edges)
        steps = _steps(sizes, request.step, request.drop_last)
        firsts = np.repeat(group_edges[:-1], steps) + places_in_runs(steps) * request.step
        left = np.repeat(group_edges[1:], steps) - firsts
        chosen = np.arange(len(firsts))
        if request.shuffle:
            _shuffle_runs(chosen, firsts.searchsorted(portion_edges), request.rng)
        firsts, left, rows = firsts[chosen, None], left[chosen, None], np.arange(request.step)
        # A group's last step is filled with its own windows again.
        return indices[(firsts + rows % left).ravel()], (rows < left).ravel()


def _steps(sizes: Numbers, step: int, drop_last: bool) -> Numbers:
    return sizes // step if drop_last else -(-sizes // step)


def _shuffle_runs(values: Numbers, edges: Numbers, rng: np.random.Generator) -> None:
    for start, stop in itertools.pairwise(edges.tolist()):
        rng.shuffle(values[start:stop])
