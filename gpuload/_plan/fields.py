"""The fields of a sample. A field's role says how it is treated; its name is only the user's."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from numpy.typing import NDArray

# "rgb" takes every transform. "flow" takes the geometry alone, and a mirror negates its x.
PixelRole = Literal["rgb", "flow"]
# "small" travels in a message, and so does "label", which a mirror may swap. "array" is one row
# of an array in the slot, and "batch" is a whole one, as a collate function makes it. "ragged"
# differs in length between samples, so it travels in a message too, and the trainer pads it.
ValueRole = Literal["small", "label", "array", "batch", "ragged"]


class PixelField(NamedTuple):
    """A field that the transforms act on."""

    name: str
    role: PixelRole = "rgb"
    channels: int = 3
    owner: str = ""  # the part of a `Joined` that it comes from

    @property
    def parts(self) -> int:
        """Pictures in a frame. The kernels know RGB and grey, so all else is a stack of greys."""
        return 1 if (self.role, self.channels) == ("rgb", 3) else self.channels


def fields_of(modalities: Sequence[str], flow_stack: int) -> list[PixelField]:
    """The pixel fields among `modalities`, each named for its role."""
    fields = PixelField("rgb", "rgb", 3), PixelField("flow", "flow", 2 * flow_stack)
    return [field for field in fields if field.name in modalities]


def scenes_of(fields: Sequence[PixelField]) -> list[tuple[PixelField, ...]]:
    """The fields of each `ClipRequest`: a picture and then its owner's flow, or flow alone."""
    flows = {field.owner: (field,) for field in fields if field.role == "flow"}
    pictures = [(f, *flows.pop(f.owner, ())) for f in fields if f.role == "rgb"]
    return [*pictures, *flows.values()]


class Value(Struct, frozen=True):
    """A field that reaches the batch as it is. An array of one Python object is text."""

    name: str
    array: NDArray[Any]
    role: ValueRole
    axis: int = 0  # along which a ragged one is padded

    @property
    def shape(self) -> tuple[int, ...]:
        """What all samples of a batch must share, so a ragged axis counts as -1."""
        shape = self.array.shape
        return (
            (*shape[: self.axis], -1, *shape[self.axis + 1 :]) if self.role == "ragged" else shape
        )
