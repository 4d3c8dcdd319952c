"""The options that commands share, so that each has one spelling and one meaning."""

import inspect
from typing import Annotated, Any

import typer

from gpuload._cli.expressions import parse_columns, parse_frames, parse_keep, parse_storage_options
from gpuload._sources.clips import Clips

TRAINING_TRANSFORMS = "RandomResizedCrop(224), RandomHorizontalFlip()"


def _about_data(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Data set")


# A `Path` would drop one of the slashes of a URL.
SourcePath = Annotated[
    str,
    typer.Argument(
        help="A folder, a video, a pack, an archive, or a quoted pattern; a path or a URL."
    ),
]
Annotations = Annotated[str | None, _about_data("A list of clips and labels.")]
Classes = Annotated[str | None, _about_data("The list's class map, if it is not beside it.")]
Columns = Annotated[
    str | None, _about_data("The list's columns, as in path,count,label or label=verb_class.")
]
Split = Annotated[str | None, _about_data("The part of a list or a folder, such as train; or all.")]
Encoding = Annotated[
    str | None, _about_data("Of the list and the captions, if it is not detected.")
]
Missing = Annotated[str, _about_data("For listed clips that are not there: warn, drop or raise.")]
Labels = Annotated[bool, _about_data("Take labels from the folders, the list or the shards.")]
Modalities = Annotated[
    str | None, _about_data("rgb, flow or rgb,flow. By default rgb, and flow too with --flow-root.")
]
Frames = Annotated[
    str, _about_data("Segments(8), Dense(16, stride=4), or a list of frame numbers.")
]
FlowRoot = Annotated[str | None, _about_data("The tree of flow, if it is not with the frames.")]
MaskRoot = Annotated[str | None, _about_data("The tree of PNG masks, one for each frame.")]
FlowStack = Annotated[int, _about_data("Flow frames stacked at each chosen frame.")]
FlowStep = Annotated[int, _about_data("RGB frames for each flow frame.")]
FlowBound = Annotated[
    float | None, _about_data("The displacement in pixels that flow is clipped to.")
]
DecodeShortSide = Annotated[
    int | None, _about_data("Decode large JPEGs at 1/2, 1/4 or 1/8, down to this short side.")
]
SquarePixels = Annotated[
    bool, _about_data("Apply each video's pixel aspect tag, as a player does.")
]
Keep = Annotated[str | None, _about_data("Columns or suffixes for the batch, as in caption,json.")]
Archive = Annotated[str | None, _about_data("How to read archives: tree or webdataset.")]
StorageOption = Annotated[
    list[str] | None,
    _about_data("KEY=VALUE for remote storage, such as endpoint=https://...; it may be repeated."),
]

Transforms = Annotated[
    str, typer.Option(help="Calls from gpuload.transforms, such as 'Resize(256), CenterCrop(224)'.")
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Processes; by default one for each of this rank's cores.")
]
Timeout = Annotated[
    float, typer.Option(min=0.1, help="Seconds without progress before a file is given up.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def open_clips(
    path: str | list[str],
    *,
    annotations: Annotations = None,
    classes: Classes = None,
    columns: Columns = None,
    split: Split = None,
    encoding: Encoding = None,
    missing: Missing = "warn",
    labels: Labels = True,
    modalities: Modalities = None,
    frames: Frames = "Segments(8)",
    flow_root: FlowRoot = None,
    flow_stack: FlowStack = 5,
    flow_step: FlowStep = 1,
    flow_bound: FlowBound = None,
    mask_root: MaskRoot = None,
    decode_short_side: DecodeShortSide = None,
    square_pixels: SquarePixels = True,
    keep: Keep = None,
    archive: Archive = None,
    storage_option: StorageOption = None,
) -> Clips:
    if modalities is None:
        modalities = "rgb" if flow_root is None else "rgb,flow"
    return Clips(
        path,
        annotations=annotations,
        classes=classes,
        columns=None if columns is None else parse_columns(columns),
        split=split,
        encoding=encoding,
        missing=missing,
        labels=None if labels else False,
        modalities=modalities.replace(",", " ").split(),
        frames=parse_frames(frames),
        flow_root=flow_root,
        flow_stack=flow_stack,
        flow_step=flow_step,
        flow_bound=flow_bound,
        mask_root=mask_root,
        decode_short_side=decode_short_side,
        square_pixels=square_pixels,
        keep=parse_keep(keep),
        archive=archive,
        storage_options=parse_storage_options(storage_option),
    )


CLIP_OPTIONS = dict(inspect.signature(open_clips).parameters)
del CLIP_OPTIONS["path"]


def with_clip_options(run: Any) -> Any:
    """Show Typer the options of `open_clips` in place of a command's `**clip_options`."""
    path, *own, _ = inspect.signature(run).parameters.values()
    run.__signature__ = inspect.Signature([path, *CLIP_OPTIONS.values(), *own])
    return run
