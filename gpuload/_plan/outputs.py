"""What `transforms=` asks of a source's pixel fields: the recipe for each picture of a batch."""

import copy
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from gpuload._plan.colour import Normalize
from gpuload._plan.fields import PixelField, scenes_of
from gpuload._plan.recipe import Recipe
from gpuload._plan.views import Views, reusable


class Output(NamedTuple):
    """One recipe on one scene. `fields` have the batch's names; the picture is first, then flow."""

    fields: tuple[PixelField, ...]
    recipe: Recipe
    repeats: int | None = None  # the n of `Views`, which has an axis
    prefix: str = ""  # of its box and flip
    follower_prefix: str = ""  # of its masks and boxes


class Scene(NamedTuple):
    """The outputs of one `ClipRequest`, and the form of what they share: frames and sound."""

    outputs: tuple[Output, ...]
    prefix: str
    crops: int  # rows that each clip has in the shared fields
    functions: bool


class _Wish(NamedTuple):
    key: str | None
    fields: tuple[PixelField, ...]
    given: Any


class Outputs:
    """`transforms` is a list, a `Views`, or a dict of them. `fields` are the source's.

    `first` goes before every list.
    """

    def __init__(
        self,
        transforms: Any,
        fields: Sequence[PixelField],
        *,
        dtype: Any = "float32",
        layout: str = "NCTHW",
        with_params: bool = False,
        first: Sequence[Any] = (),
    ) -> None:
        make = partial(Recipe, dtype=dtype, layout=layout)
        plain = make((), ())
        self.dtype, self.layout, self.with_params = plain.dtype, plain.layout, with_params
        scenes = scenes_of(fields)
        wishes = _wishes(transforms, scenes)
        # A list for several pictures may hold a `Normalize` for only some of them.
        others = set() if isinstance(transforms, Mapping) else _spellings(fields)
        keys = {wish.key for wish in wishes}
        made = []
        for key, read, given in wishes:
            views = given if isinstance(given, Views) else None
            shown = read if key is None else _renamed(read, key, keys)
            listed = _aimed(views.transforms if views else given, read, shown, others)
            if first:
                listed = [*first, *listed] if isinstance(listed, list | tuple) else [*first, listed]
            name = key or (read[0].name if len(scenes) > 1 else None)
            prefix = f"{name}_" if name else ""
            repeats = views.n if views else None
            follower_prefix = prefix if key or any(field.owner for field in read) else ""
            made.append(Output(shown, make(listed, read), repeats, prefix, follower_prefix))

        sound_alone = Scene((Output((), plain),), "", 1, False)
        self._scenes: dict[str | None, Scene] = {None: sound_alone}
        for scene in scenes:
            own = [o for o, wish in zip(made, wishes, strict=True) if wish.fields[0] in scene]
            crops = {output.recipe.views for output in own}
            self._scenes |= dict.fromkeys(
                (field.name for field in scene),
                Scene(
                    tuple(own),
                    f"{scene[0].name}_" * (len(scenes) > 1),
                    crops.pop() if len(crops) == 1 else 1,
                    any(output.recipe.has_lambda for output in own),
                ),
            )
        self.all = made
        self.names_flow = any(len(o.fields) > 1 and o.prefix for o in made)  # as `<key>_flow`
        self.functions = any(output.recipe.has_lambda for output in made)
        self.swap_labels = {k: v for o in made for k, v in o.recipe.swap_labels.items()}
        self._check()

    def _check(self) -> None:
        names = Counter(field.name for output in self.all for field in output.fields)
        if twice := [name for name in names if names[name] > 1]:
            raise ValueError(f"two outputs would be called {twice[0]!r}; choose another key")
        by_chance = any(output.recipe.flips_by_chance for output in self.all)
        if self.swap_labels and by_chance and sum(o.repeats or 1 for o in self.all) > 1:
            raise ValueError(
                "each view and each picture is flipped on its own, but a sample has one label for "
                "swap_labels to swap; leave it out, or give each flip p=0 or p=1"
            )

    def of(self, fields: Sequence[PixelField]) -> Scene:
        """`fields` are those of a `ClipRequest`."""
        return self._scenes[fields[0].name if fields else None]

    def check_labelled_clips(self, clips: int) -> None:
        for output in self.all:
            output.recipe.check_labelled_clips(clips)


def _wishes(transforms: Any, scenes: list[tuple[PixelField, ...]]) -> list[_Wish]:
    if not scenes and isinstance(transforms, Mapping | Views):
        raise ValueError("this source has no pixel field for the transforms to act on")
    if isinstance(transforms, Mapping):
        wishes = [_named_wish(key, given, scenes) for key, given in transforms.items()]
    elif isinstance(transforms, Views) and transforms.source is not None:
        wishes = [_Wish(None, _read_by(transforms.source, scenes), transforms)]
    else:
        given = reusable(transforms)
        return [_Wish(None, scene, given) for scene in scenes or [()]]
    # What no output reads arrives as it would with no transforms.
    read = {field for wish in wishes for field in wish.fields}
    unread = (tuple(field for field in scene if field not in read) for scene in scenes)
    return wishes + [_Wish(None, fields, ()) for fields in unread if fields]


def _named_wish(key: Any, given: Any, scenes: list[tuple[PixelField, ...]]) -> _Wish:
    if not isinstance(key, str) or not key:
        raise TypeError(f"each key of transforms names an output, so it must be text, not {key!r}")
    if key in ("index", "valid"):
        raise ValueError(f"a batch has a field {key!r} already; choose another key")
    if isinstance(given, Mapping):
        raise TypeError(f"transforms[{key!r}] must be a list or a T.Views, not another dict")
    names = [field.name for scene in scenes for field in scene]
    source = given.source if isinstance(given, Views) else None
    if source is None and key not in names and len(scenes) > 1:
        raise ValueError(
            f"the key {key!r} is none of the pixel fields {', '.join(map(repr, names))}; use one "
            f"of those, or say which it reads, as in T.Views(2, [...], source={names[0]!r})"
        )
    if source is None:
        source = key if key in names else names[0]
    return _Wish(key, _read_by(source, scenes), reusable(given))


def _read_by(source: str, scenes: list[tuple[PixelField, ...]]) -> tuple[PixelField, ...]:
    """A picture brings its flow. Flow that is asked for by name comes alone."""
    for scene in scenes:
        for place, field in enumerate(scene):
            if field.name == source:
                return scene[place:]
    names = ", ".join(repr(field.name) for scene in scenes for field in scene)
    raise ValueError(f"source={source!r} is no pixel field of this data set, which has {names}")


def _renamed(
    fields: tuple[PixelField, ...], key: str, keys: Collection[str | None]
) -> tuple[PixelField, ...]:
    """The user's own key wins over the name that flow would get."""
    names = [key] if f"{key}_flow" in keys else [key, f"{key}_flow"]
    return tuple(field._replace(name=name) for field, name in zip(fields, names, strict=False))


def _spellings(fields: Sequence[PixelField]) -> set[str]:
    """What `Normalize(field=)` may call these: a name, or a role."""
    return {word for field in fields for word in (field.name, field.role)}


def _aimed(
    transforms: Any, read: Sequence[PixelField], shown: Sequence[PixelField], others: set[str]
) -> Any:
    """The list with each `Normalize` aimed at a field of `read`, or left out if it is `others`'."""
    if not isinstance(transforms, list):
        return transforms
    names = {theirs.name: ours.name for theirs, ours in zip(shown, read, strict=False)}
    names |= {word: field.name for field in read for word in (field.role, field.name)}
    aimed = []
    for transform in transforms:
        if isinstance(transform, Normalize) and transform.field in names:
            aimed.append(copy.copy(transform))
            aimed[-1].field = names[transform.field]
        elif not (isinstance(transform, Normalize) and transform.field in others):
            aimed.append(transform)
    return aimed
