"""The fields of a user's item that the loader works on: pixels, and what goes with them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from gpuload._base.errors import BadData
from gpuload._plan.fields import PixelField
from gpuload._plan.frame_plan import Sampling
from gpuload._sources.held_followers import (
    checked_names,
    held_follower,
    hides_follower,
    torchvision_role,
)
from gpuload._sources.held_pixels import held_clip, held_video
from gpuload._sources.request import ClipRequest

Held = dict[str, Any]
_PLAIN = {int, float, str, np.int64, np.ndarray}  # most fields, which then cost no more looks


class HeldFields:
    """`arguments` has, for each field that the user named, the argument that names it."""

    def __init__(
        self, argument: str, fields: Sequence[PixelField], masks: Any, boxes: Any, ragged: Any
    ) -> None:
        self._fields = fields
        pictures = [field.name for field in fields]
        masks = checked_names("masks", masks, pictures)
        boxes = checked_names("boxes", boxes, pictures)
        self.ragged = list(checked_names("ragged", ragged, [""]))
        self._followers = {name: ("mask", picture) for name, picture in masks.items()}
        self._followers |= {name: ("boxes", picture) for name, picture in boxes.items()}
        named = {argument: pictures, "masks": masks, "boxes": boxes, "ragged": self.ragged}
        self.arguments: dict[str, str] = {}
        for word, names in named.items():
            for name in names:
                if (other := self.arguments.setdefault(name, word)) != word:
                    raise ValueError(f"{name!r} is in both {other}= and {word}=; choose one")

    def take(self, item: dict[str, Any]) -> Held:
        """They are removed from `item`."""
        for name, argument in self.arguments.items():
            if name not in item:
                raise BadData(f"it has no field {name!r} for {argument}=, only {list(item)}")
        held = {name: item.pop(name) for name in self.arguments}
        for name in self.ragged if self._fields else ():
            if torchvision_role(held[name]):
                raise BadData(f"{name!r} must follow the picture; take it out of ragged=")
        for name, value in list(item.items()) if self._fields else ():
            if type(value) in _PLAIN:
                continue
            if torchvision_role(value):
                held[name] = item.pop(name)
            elif hides_follower(value):
                raise BadData(
                    f"the masks or boxes inside its {name!r} would not follow the picture; return "
                    f"each as a field of its own, as in {{'image': image, **{name}}}"
                )
        return held

    def clips(self, held: Held, frames: Sampling | None, square_pixels: bool) -> list[ClipRequest]:
        """With `frames`, the pixels are a video."""
        clips = {
            field.name: held_clip(field, held[field.name])
            if frames is None
            else held_video(field, held[field.name], frames, square_pixels)
            for field in self._fields
        }
        for name, role, picture in self._following(held) if len(held) > len(clips) else ():
            follower = held_follower(name, role, held[name], of_video=frames is not None)
            clips[picture] = replace(
                clips[picture], followers=[*clips[picture].followers, follower]
            )
        return list(clips.values())

    def _following(self, held: Held) -> Iterator[tuple[str, str, str]]:
        """The name, role and picture of each."""
        for name, value in held.items():
            if name in self._followers:
                role, picture = self._followers[name]
                yield name, torchvision_role(value) or role, picture
            elif name not in self.arguments and (found := torchvision_role(value)):
                if len(self._fields) > 1:
                    argument = "masks" if found == "mask" else "boxes"
                    raise BadData(
                        f"{name!r} must follow one of its pictures; say which, as in "
                        f"Samples(..., {argument}={{{name!r}: {self._fields[0].name!r}}})"
                    )
                yield name, found, self._fields[0].name
