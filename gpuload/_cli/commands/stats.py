"""`gpuload stats`: the numbers for `Normalize`, and for standardising features."""

from typing import Annotated, Any

import typer

from gpuload._base.errors import LoaderError
from gpuload._cli import options
from gpuload._cli.expressions import parse_transforms
from gpuload._cli.terminal import counted, print_json, say
from gpuload._plan.fields import PixelField
from gpuload._plan.mixing import split_mixing
from gpuload._plan.outputs import Outputs
from gpuload._sources.clips import Clips
from gpuload._sources.files.downloads import ARCHIVE_SUFFIXES
from gpuload._sources.records.finding import holds_records
from gpuload._sources.records.records import Records
from gpuload._sources.source import Source
from gpuload._tools import feature_moments, pixel_moments, streaming


def _about_records(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Records")


@options.with_clip_options()
def run(
    path: Annotated[
        str, typer.Argument(help="Clips, an LMDB, or TFRecord files: one, or a quoted pattern.")
    ],
    *,
    names: Annotated[
        str | None, _about_records("The fields, as in image,label or image/encoded=image.")
    ] = None,
    pixels: Annotated[str | None, _about_records("The field of images or video.")] = None,
    shape: Annotated[str | None, _about_records("Of raw pixels, as in 29,118,118,1.")] = None,
    transforms: options.Transforms = "",
    num_workers: options.WorkersOption = None,
    as_json: options.AsJson = False,
    **clip_options: Any,
) -> None:
    """Give the mean and standard deviation of each channel, or of each dimension of features."""
    records = None
    is_archive = str(path).lower().endswith(ARCHIVE_SUFFIXES)
    if names or pixels or shape or (not is_archive and holds_records(str(path))):
        records = _open_records(path, names, pixels, shape, clip_options)
    source: Source = records or Clips(path, **options.loading_arguments(clip_options))
    noun = "record" if records else "clip"
    listed = pixel_moments.unnormalized(split_mixing(parse_transforms(transforms))[0])
    fields: list[PixelField] = []
    if records and not pixels:
        if listed:
            raise ValueError("--transforms act on pixels; name that field with --pixels")
        used, moments = feature_moments.measure(records, num_workers)
    else:
        outputs = Outputs(listed, source._schema().pixels).all
        fields = [field for output in outputs for field in output.fields]
        used, moments = pixel_moments.measure(source, listed, fields, num_workers)
    if not used:
        unread = LoaderError("no record could be read; the warnings give the causes")
        raise unread if records else streaming.nothing_readable()

    if as_json:
        print_json({f"{noun}s": used, "skipped": len(source) - used, **moments})
        return
    skipped = f"; {len(source) - used:,} could not be read" if used < len(source) else ""
    say(f"# over {counted(used, noun)}{skipped}")
    for name, pair in moments.items():
        if roles := {field.name: field.role for field in fields}:
            mean, std = (", ".join(f"{value:.4f}" for value in values) for values in pair.values())
            field = f', field="{name}"' if roles[name] == "flow" else ""
            output = f"  # {name}" if isinstance(listed, dict) else ""
            say(f"T.Normalize(mean=[{mean}], std=[{std}]{field}){output}")
        else:
            say(f"# {name}")
            for title, values in pair.items():
                say(f"{title} = [{', '.join(f'{value:.6g}' for value in values)}]")


def _open_records(
    path: str, names: str | None, pixels: str | None, shape: str | None, unused: dict[str, Any]
) -> Records:
    options.refuse_clip_options(unused, "is for clips, not records")
    sides = None if shape is None else shape.strip("()").replace("x", ",").split(",")
    if sides and not all(side.strip().isdecimal() for side in sides):
        raise ValueError(f"--shape must be like 29,118,118,1, not {shape!r}")
    try:
        return Records(
            path,
            names=None if names is None else _parse_names(names),
            pixels=pixels,
            shape=None if sides is None else [int(side) for side in sides],
        )
    except ImportError as error:
        raise LoaderError(str(error)) from None


def _parse_names(text: str) -> list[str | None] | dict[str, str]:
    parts = [part.strip() for part in text.split(",")]
    if "=" not in text:
        return [part or None for part in parts]
    return {part.rpartition("=")[0] or part: part.rpartition("=")[2] for part in parts}
