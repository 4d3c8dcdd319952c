"""Our JPEG decoder against libjpeg-turbo: CPU time for a whole clip, decode and fused kernel.

python -m bench.jpeg FOLDER...    each folder holds the frames, or the flow, of one video
"""

import argparse
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpuload import _native
from gpuload import transforms as T
from gpuload._plan import reach, records, view_table
from gpuload._plan.fields import PixelField
from gpuload._plan.recipe import Recipe
from gpuload._plan.view_plan import ViewPlan

_DECODERS = ("library", "own")
_SIZE = 224
_CROP = T.RandomResizedCrop(_SIZE, scale=(0.3, 1))
_RECIPE = Recipe((), (), dtype="float32", layout="NCTHW")


class Clip:
    """Files that are already in memory, and one crop of them."""

    def __init__(self, paths: list[Path], rng: np.random.Generator) -> None:
        self.files = [np.fromfile(path, np.uint8) for path in paths]
        width, height = _native.jpeg_size(self.files[0])
        probe = _native.Arena()
        probe.add_jpegs(self.files[:1], False)
        channels = int(np.frombuffer(probe.pictures(), records.PICTURE)["plane_count"][0])

        view = ViewPlan.whole(width, height)
        _CROP._apply(view, rng)
        self.region = reach.focus([view])
        axes = view_table.arrange(_RECIPE.layout, (1, 1, channels, len(paths), _SIZE, _SIZE), "V")
        table = view_table.ViewTable()
        jobs = np.zeros(len(paths), records.JOB)
        (jobs["view"],) = table.add(_RECIPE, PixelField("rgb", "rgb", channels), view, axes)
        jobs["picture"] = np.arange(len(paths))
        jobs["out"] = jobs["picture"] * axes.strides["T"] * 4
        self.tables = table.tobytes(), jobs.tobytes()

    def run(self, arena: _native.Arena, decoder: str, batch: NDArray[np.uint8]) -> NDArray:
        """Seconds of decode, and of kernel."""
        start = time.thread_time()
        arena.clear()
        arena.focus(*self.region)
        if -1 in arena.add_jpegs(self.files, False, decoder):
            raise SystemExit(f"the {decoder} decoder does not take these files")
        decoded = time.thread_time()
        arena.seal(*self.tables)
        _native.render(arena.data(), batch)
        return np.diff([start, decoded, time.thread_time()])


def _aligned(size: int) -> NDArray[np.uint8]:
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--length", type=int, default=16, help="files in a clip")
    parser.add_argument("--clips", type=int, default=8, help="clips from each folder")
    parser.add_argument("--repeats", type=int, default=15, help="the fastest one counts")
    options = parser.parse_args()

    rng, clips = np.random.default_rng(0), []
    for folder in options.folders:
        paths = sorted(folder.glob("*.jp*g"))
        if len(paths) < options.length:
            parser.error(f"{folder} has {len(paths)} JPEG files, and a clip takes {options.length}")
        starts = rng.integers(len(paths) - options.length + 1, size=options.clips)
        clips += [Clip(paths[start : start + options.length], rng) for start in starts]

    arena = _native.Arena()
    batches = {name: _aligned(options.length * 3 * _SIZE * _SIZE * 4) for name in _DECODERS}
    best = {name: np.full((len(clips), 2), np.inf) for name in _DECODERS}
    for repeat in range(options.repeats):
        for i, clip in enumerate(clips):
            for name in _DECODERS:
                best[name][i] = np.minimum(best[name][i], clip.run(arena, name, batches[name]))
            if repeat == 0 and not np.array_equal(*batches.values()):
                raise SystemExit("the decoders disagree")

    print(f"{'us a picture':<14}{'decode':>8}{'kernel':>8}{'both':>8}")
    for name in _DECODERS:
        decode, kernel = best[name].mean(axis=0) * 1e6 / options.length
        print(f"{name:<14}{decode:8.1f}{kernel:8.1f}{decode + kernel:8.1f}")
    print(
        f"{best['library'].sum() / best['own'].sum():.2f} times as fast as {_native.JPEG_LIBRARY}"
    )


if __name__ == "__main__":
    main()
