"""One view of a clip, as the transforms build it up."""

import abc
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Rectangle = tuple[float, float, float, float]  # left, top, right, bottom in source pixels
_OFF_DIAGONAL = [1, 2, 4, 6, 8, 9]


@dataclass(frozen=True)
class Affine:
    """colour = matrix @ (r, g, b, 1) + mean_weight * the picture's mean grey."""

    matrix: NDArray[np.float64]
    clamp: bool = False
    mean_weight: float = 0.0

    @cached_property
    def scaling(self) -> tuple[list[float], list[float]] | None:
        """Each channel's scale and bias, if it does no more than that."""
        if self.clamp or self.mean_weight or self.matrix.flat[_OFF_DIAGONAL].any():
            return None
        return self.matrix.diagonal().tolist(), self.matrix[:, 3].tolist()


@dataclass(frozen=True)
class Hue:
    turn: float


@dataclass(frozen=True)
class Fill:
    """Paints inside the rectangle, or outside it for padding."""

    rectangle: Rectangle
    inside: bool
    colour: tuple[float, ...]
    noise: float = 0.0
    seed: int = 0


Step = Affine | Hue | Fill


class Move(NamedTuple):
    """One geometric call: it takes (x, y) to (a x + b y + c, d x + e y + f) in a picture of `size`.

    Pixel (i, j) covers i to i + 1 and j to j + 1. What leaves one picture is lost to the next.
    """

    matrix: tuple[float, float, float, float, float, float]
    size: tuple[int, int]  # width and height


def diagonal(scale: Any, bias: Any = 0.0) -> NDArray[np.float64]:
    matrix = np.zeros((3, 4))
    matrix.flat[::5] = scale
    matrix[:, 3] = bias
    return matrix


@dataclass
class ViewPlan:
    """A box of the source, the size that it is resampled to, and the colour steps that follow.

    The kernels scale the box from `frame_size` to a picture of any other size, such as flow that
    was stored smaller. Geometric calls take coordinates of the picture as it stands after the
    calls before them.
    """

    frame_size: tuple[int, int]
    left: float
    top: float
    width: float
    height: float
    out_width: int
    out_height: int
    flip: bool = False
    steps: list[Step] = field(default_factory=list)
    # What 1.0 of a transform's units is in the kernel: 255 levels until Normalize.
    unit: float = 255.0
    # From the frame to the output, for what follows the pixels without being drawn by a kernel.
    moves: tuple[Move, ...] = ()

    @classmethod
    def whole(cls, width: int, height: int) -> "ViewPlan":
        return cls((width, height), 0, 0, width, height, width, height)

    def copy(self) -> "ViewPlan":
        return replace(self, steps=list(self.steps))

    def box(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """Left, top, width and height in the same picture at another size."""
        x, y = size[0] / self.frame_size[0], size[1] / self.frame_size[1]
        return self.left * x, self.top * y, self.width * x, self.height * y

    def to_source(self, x: float, y: float, width: float, height: float) -> Rectangle:
        if self.flip:
            x = self.out_width - x - width
        zoom_x, zoom_y = self.width / self.out_width, self.height / self.out_height
        left, top = self.left + x * zoom_x, self.top + y * zoom_y
        return left, top, left + width * zoom_x, top + height * zoom_y

    def to_output(self, rectangle: Rectangle) -> tuple[int, int, int, int]:
        left, top, right, bottom = rectangle
        x0, x1 = (round((x - self.left) * self.out_width / self.width) for x in (left, right))
        y0, y1 = (round((y - self.top) * self.out_height / self.height) for y in (top, bottom))
        return (self.out_width - x1, y0, self.out_width - x0, y1) if self.flip else (x0, y0, x1, y1)

    def resize(self, width: int, height: int) -> None:
        self._move((width / self.out_width, 0, 0, 0, height / self.out_height, 0), width, height)

    def mirror(self) -> None:
        self.flip = not self.flip
        self._move((-1, 0, self.out_width, 0, 1, 0), self.out_width, self.out_height)

    def _move(
        self, matrix: tuple[float, float, float, float, float, float], width: int, height: int
    ) -> None:
        self.moves += (Move(matrix, (width, height)),)
        self.out_width, self.out_height = width, height

    def crop(
        self, x: int, y: int, width: int, height: int, fill: tuple[float, ...] = (0, 0, 0)
    ) -> None:
        """Whatever lies outside the picture becomes `fill`, in the kernel's units."""
        if x < 0 or y < 0 or x + width > self.out_width or y + height > self.out_height:
            picture = self.to_source(0, 0, self.out_width, self.out_height)
            self.steps.append(Fill(picture, inside=False, colour=fill))
        self.left, self.top, right, bottom = self.to_source(x, y, width, height)
        self.width, self.height = right - self.left, bottom - self.top
        self._move((1, 0, -x, 0, 1, -y), width, height)

    def cropped(self, x: int, y: int, width: int, height: int) -> "ViewPlan":
        view = self.copy()
        view.crop(x, y, width, height)
        return view

    def recolour(self, step: Affine) -> None:
        """Append `step`, merged with the one before where no clamp lies between them."""
        last = self.steps[-1] if self.steps else None
        if isinstance(last, Affine) and not (last.clamp or last.mean_weight or step.mean_weight):
            merged = step.matrix[:, :3] @ last.matrix
            merged[:, 3] += step.matrix[:, 3]
            self.steps[-1] = Affine(merged, step.clamp)
        else:
            self.steps.append(step)


class Transform(abc.ABC):
    """A transform draws its parameters and records them in a view. It touches no pixel."""

    _views = 1  # views made from one
    _most_steps = 0  # colour steps that it may add
    _crops = False
    _needs_colour = False

    @abc.abstractmethod
    def _apply(self, view: ViewPlan, rng: np.random.Generator) -> list[ViewPlan] | None:
        """Change `view`, or return the `_views` views that replace it."""

    def __repr__(self) -> str:
        arguments = (f"{k}={v!r}" for k, v in vars(self).items() if k not in vars(Transform))
        return f"{type(self).__name__}({', '.join(arguments)})"
