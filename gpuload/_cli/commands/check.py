"""`gpuload check`: what a data set holds, and what is wrong with it."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuload._base.errors import printable
from gpuload._cli import destinations, options
from gpuload._cli.expressions import parse_buckets
from gpuload._cli.survey import survey
from gpuload._cli.terminal import counted, print_json, say
from gpuload._client.bucketing import buckets_for, sort_into
from gpuload._sources.annotations.class_maps import own_map_path
from gpuload._sources.annotations.writing import planned_files, write_list
from gpuload._sources.clips import Clips
from gpuload._sources.files.search import passed_over
from gpuload._sources.keeping import METADATA_NAMES

_MOST_LISTED = 8


@options.with_clip_options
def run(
    path: options.SourcePath,
    *,
    out: Annotated[
        Path | None,
        typer.Option(help="Write the good clips to this .csv or .jsonl, for annotations=."),
    ] = None,
    buckets: Annotated[
        str | None,
        typer.Option(help="Count the clips of each, as in 'Bucket((480, 832), 81, 2), ...'."),
    ] = None,
    num_workers: options.Workers = None,
    timeout: options.Timeout = 60.0,
    as_json: options.AsJson = False,
    **clip_options: Any,
) -> None:
    """Read every frame, and report sizes, lengths, class balance and each bad clip.

    The exit status is 1 if any clip is bad.
    """
    clips = options.open_clips(path, **clip_options)
    if out is not None:
        out = destinations.local_file(out)
        _check_out(out, clips, path, clip_options)
    bucketing = None
    if buckets is not None:
        bucketing = sort_into(buckets_for(clips, parse_buckets(buckets)), clips, timeout)
    report = survey(clips, num_workers, timeout, bucketing)
    report["passed_over"] = _passed_over(clips)
    if as_json:
        print_json(report)
    else:
        _show(report)
    if out is not None:
        _write_good(clips, {bad["index"] for bad in report["bad"]}, out)
    if report["bad"]:
        raise typer.Exit(1)


def _check_out(out: Path, clips: Clips, source: str, clip_options: Mapping[str, Any]) -> None:
    listed, classes = clip_options.get("annotations"), clip_options.get("classes")
    lists = [listed] if listed else [os.path.join(source, name) for name in METADATA_NAMES]
    destinations.refuse_inputs(out, [*lists, classes])
    for class_map in planned_files(clips._catalogue, out)[1:]:
        destinations.refuse_inputs(class_map, [listed, classes])
        if listed and Path(own_map_path(listed)).expanduser().resolve() == class_map.resolve():
            raise ValueError(
                f"{class_map} would name the classes of {listed} too; give --out another name"
            )


def _passed_over(clips: Clips) -> dict[str, int]:
    """Flow alone may be found in `u/`, of which `v/` is then the other half."""
    if clips._searched is None:
        return {}
    root = max(clips._searched, clips._catalogue.paths.root, key=len)
    return passed_over(root, clips.paths, clips._volume)


def _write_good(clips: Clips, bad: set[int], out: Path) -> None:
    good = [index for index in range(len(clips)) if index not in bad]
    if not good:
        raise ValueError(f"no clip is good, so {out} was not written")
    write_list(clips._catalogue, good, out)
    print(printable(f"wrote {counted(len(good), 'good clip')} to {out}"), file=sys.stderr)


def _listed(counts: Mapping[str, int]) -> str:
    """Largest first. A long list keeps both of its ends."""
    ranked = [f"{name} ({n:,})" for name, n in sorted(counts.items(), key=lambda item: -item[1])]
    if len(ranked) > _MOST_LISTED + 1:
        ranked[_MOST_LISTED // 2 : -_MOST_LISTED // 2] = [f"... {len(ranked) - _MOST_LISTED} more"]
    return ", ".join(ranked)


def _show(report: Mapping[str, Any]) -> None:
    for warning in report["warnings"]:
        say(f"warning: {warning}")
    for bad in report["bad"]:
        say(f"bad:     {bad['path']} (clip {bad['index']}): {bad['cause']}")
    if report["warnings"] or report["bad"]:
        say()
    say(f"clips:   {report['clips']:,} ({report['good']:,} good, {len(report['bad']):,} bad)")
    if report["sizes"]:
        say(f"sizes:   {_listed(report['sizes'])}")
    for name in ("frames", "seconds"):
        if summary := report[name]:
            low, median, high, total = (f"{round(value, 1):,.12g}" for value in summary.values())
            say(f"{name + ':':9}{low} to {high}, median {median}, total {total}")
    if classes := report["classes"]:
        say(f"labels:  {counted(len(classes), 'class')}: {_listed(classes)}")
    if count := report["hdr"]:
        say(f"HDR:     {counted(count, 'video')}, tone-mapped to SDR")
    if count := report["non_square_pixels"]:
        say(f"aspect:  {counted(count, 'video')} with non-square pixels")
    if others := report["passed_over"]:
        named = {suffix or "no suffix": count for suffix, count in others.items()}
        say(f"unused:  {counted(sum(others.values()), 'file')} passed over: {_listed(named)}")
    if "buckets" in report:
        _show_buckets(report["buckets"], report["too_short"])


def _show_buckets(buckets: Sequence[Mapping[str, Any]], too_short: Sequence[str]) -> None:
    row = "{:>6}  {:>11}  {:>6}  {:>10}  {:>9}  {:>9}".format
    say()
    say(row("bucket", "size", "frames", "batch_size", "clips", "batches"))
    for number, bucket in enumerate(buckets):
        (height, width), frames, rows, clips = bucket.values()
        say(row(number, f"{width}x{height}", frames, rows, f"{clips:,}", f"{-(-clips // rows):,}"))
    if too_short:
        say(f"short:   {counted(len(too_short), 'clip')} left out, such as {too_short[0]}")
