"""`gpuload stats`: the numbers for `Normalize`, and for standardising features."""

from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray
from PIL import Image

from gpuload._base.errors import LoaderError
from gpuload._base.progress import progress_bar
from gpuload._cli import feature_moments, options, streaming
from gpuload._cli.expressions import parse_transforms
from gpuload._cli.terminal import counted, print_json, say
from gpuload._plan.colour import Normalize
from gpuload._plan.fields import PixelField
from gpuload._plan.mixing import split_mixing
from gpuload._plan.outputs import Outputs
from gpuload._plan.views import Views
from gpuload._sources.files.downloads import ARCHIVE_SUFFIXES
from gpuload._sources.records.finding import holds_records
from gpuload._sources.records.records import Records
from gpuload._sources.source import Source

Moments = dict[str, dict[str, list[float]]]  # by field: "mean" and "std"


def _about_records(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Records")


@options.with_clip_options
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
    num_workers: options.Workers = None,
    as_json: options.AsJson = False,
    **clip_options: Any,
) -> None:
    """Give the mean and standard deviation of each channel, or of each dimension of features."""
    source: Source
    is_archive = str(path).lower().endswith(ARCHIVE_SUFFIXES)
    if names or pixels or shape or (not is_archive and holds_records(str(path))):
        source, noun = _open_records(path, names, pixels, shape, clip_options), "record"
    else:
        source, noun = options.open_clips(path, **clip_options), "clip"
    listed = _unnormalized(split_mixing(parse_transforms(transforms))[0])
    fields: list[PixelField] = []
    if isinstance(source, Records) and not pixels:
        if listed:
            raise ValueError("--transforms act on pixels; name that field with --pixels")
        used, moments = feature_moments.measure(source, num_workers)
    else:
        outputs = Outputs(listed, source._pixel_fields()).all
        fields = [field for output in outputs for field in output.fields]
        used, moments = _measure_pixels(source, listed, fields, num_workers)
    if not used:
        unread = LoaderError("no record could be read; the warnings give the causes")
        raise unread if noun == "record" else streaming.nothing_readable()

    if as_json:
        print_json({f"{noun}s": used, "skipped": len(source) - used, **moments})
        return
    skipped = f"; {len(source) - used:,} could not be read" if used < len(source) else ""
    say(f"# over {counted(used, noun)}{skipped}")
    for name, pair in moments.items():
        if roles := {field.name: field.role for field in fields}:
            mean, std = (", ".join(f"{value:.4f}" for value in values) for values in pair.values())
            field = f', field="{name}"' if roles[name] == "flow" else ""
            output = f"  # {name}" * isinstance(listed, dict)
            say(f"T.Normalize(mean=[{mean}], std=[{std}]{field}){output}")
        else:
            say(f"# {name}")
            for title, values in pair.items():
                say(f"{title} = [{', '.join(f'{value:.6g}' for value in values)}]")


def _unnormalized(transforms: Any) -> Any:
    if isinstance(transforms, dict):
        return {key: _unnormalized(output) for key, output in transforms.items()}
    if isinstance(transforms, Views):
        return Views(transforms.n, _unnormalized(transforms.transforms), source=transforms.source)
    return [transform for transform in transforms if not isinstance(transform, Normalize)]


def _open_records(
    path: str, names: str | None, pixels: str | None, shape: str | None, unused: dict[str, Any]
) -> Records:
    for option, value in unused.items():
        if value != options.CLIP_OPTIONS[option].default:
            raise ValueError(f"--{option.replace('_', '-')} is for clips, not records; remove it")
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


def _measure_pixels(
    source: Any, transforms: Any, fields: list[PixelField], workers: int | None
) -> tuple[int, Moments]:
    """Flow's channels are pooled into x and y. Counts of levels are exact, however many."""
    histograms = {
        name: np.zeros((2 if role == "flow" else channels, 256), np.int64)
        for name, role, channels, _ in fields
    }
    used = 0
    with (
        streaming.open_loader(
            source,
            transforms=transforms,
            device="cpu",
            framework="numpy",
            dtype="uint8",
            layout="CNTHW",
            num_workers=workers,
        ) as loader,
        progress_bar("Reading", len(source)) as advance,
    ):
        for batch in loader:
            if batch["valid"][0]:
                used += 1
                for name, counts in histograms.items():
                    _count_levels(batch[name], counts)
            advance(1)
    if not used:
        return 0, {}
    levels = np.arange(256)
    return used, {
        name: _moments(histograms[name], levels / 127.5 - 1 if role == "flow" else levels / 255)
        for name, role, _, _ in fields
    }


def _count_levels(channels: NDArray[np.uint8], counts: NDArray[np.int64]) -> None:
    for number, channel in enumerate(channels):
        # Pillow counts bytes where they lie; np.bincount would first widen them all.
        rows = Image.fromarray(channel.reshape(-1, channel.shape[-1]))
        counts[number % len(counts)] += rows.histogram()


def _moments(counts: NDArray[np.int64], values: NDArray[Any]) -> dict[str, list[float]]:
    total = counts.sum(axis=1)
    mean = counts @ values / total
    squares = (counts * (values - mean[:, None]) ** 2).sum(axis=1)
    return {"mean": mean.tolist(), "std": np.sqrt(squares / np.maximum(total - 1, 1)).tolist()}
