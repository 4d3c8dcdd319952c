"""`gpuload bench`: the rate on the user's data, and what limits it."""

import time
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from gpuload._cli import options, streaming, verdict
from gpuload._cli.expressions import parse_transforms
from gpuload._cli.terminal import counted, print_json, say
from gpuload._cli.trials import try_changes
from gpuload._plan.mixing import split_mixing
from gpuload._plan.outputs import Outputs
from gpuload._sources.archives.volume import archives_in
from gpuload._sources.files.search import is_video_name
from gpuload._sources.files.storage import LooseFiles

_CHANGES = {
    "keyframe": 'Dense(start="keyframe"), which leaves {starts_a_video:.1f} starts a video',
    "cache": "cache=, once it is filled; all clips would take about {size}",
    "pack": "`gpuload pack --reencode --short-side {short_side}`",
}


@options.with_clip_options
def run(
    path: options.SourcePath,
    *,
    transforms: options.Transforms = options.TRAINING_TRANSFORMS,
    batch_size: Annotated[int, typer.Option(min=1, help="Clips in a batch.")] = 8,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    dtype: Annotated[str, typer.Option(help="float32, float16, bfloat16 or uint8.")] = "float32",
    decoder: Annotated[str, typer.Option(help="Who decodes video: auto, cpu or gpu.")] = "auto",
    num_workers: options.Workers = None,
    cache: Annotated[str | None, typer.Option(help="Host memory for videos, such as 8GB.")] = None,
    device_cache: Annotated[str | None, typer.Option(help="GPU memory for videos.")] = None,
    disk_cache: Annotated[str | None, typer.Option(help="Disk for remote bytes.")] = None,
    seconds: Annotated[float, typer.Option(min=0.01, help="How long to measure.")] = 10.0,
    trials: Annotated[
        int, typer.Option(min=0, help="Clips on which to try keyframe starts, a cache and a pack.")
    ] = 4,
    as_json: options.AsJson = False,
    **clip_options: Any,
) -> None:
    """Measure the rate on your data, and say what limits it and what to change."""
    clips = options.open_clips(path, **clip_options)
    cores, _, reason = streaming.default_workers(on_gpu=device != "cpu")
    workers = num_workers or cores
    if num_workers:
        reason = f"from --num-workers; the default is {cores}: {reason}"
    began = time.perf_counter()
    with streaming.open_loader(
        clips,
        transforms=parse_transforms(transforms),
        batch_size=batch_size,
        order=streaming.repeating_order(len(clips), batch_size),
        device=device,
        dtype=dtype,
        decoder=decoder,
        num_workers=workers,
        cache=cache,
        device_cache=device_cache,
        disk_cache=disk_cache,
    ) as loader:
        batches = streaming.endless(loader)
        streaming.first_readable(loader, batches)
        first_batch_s = time.perf_counter() - began
        timing = streaming.measure(loader, batches, seconds)
        totals, description = loader.stats(), streaming.device_description(loader)

    spent = {s: timing.gains[f"{s}_s"] for s in (*verdict.WORKER_STAGES, *verdict.GPU_STAGES)}
    busy = {
        stage: spent_s / timing.seconds / (workers if stage in verdict.WORKER_STAGES else 1)
        for stage, spent_s in spent.items()
    }
    measured = verdict.Run(
        busy,
        workers,
        cores,
        cores_used=timing.cpu_s / timing.seconds,
        on_gpu=description != "cpu",
        dtype=dtype,
        videos=is_video_name(clips.paths[0]),
        packed=not isinstance(clips._storage, LooseFiles) or bool(archives_in(clips.paths[:1])),
        cache_hit_rate=timing.gains["cache_hits"] / timing.clips,
        engines_share=timing.gains["gpu_decoded"] / timing.clips,
        fetch_wait=timing.gains["fetch_wait_s"] / timing.seconds / workers,
    )
    notes = [streaming.timing_caveat(description)]
    if totals["samples"] > 2 * len(clips) and verdict.limit(measured) != "storage":
        notes.append("The clips were read several times, so the speed of storage is not in this.")
    if totals["skipped"]:
        notes.append("Bad clips were replaced by good ones; `gpuload check` lists them.")
    gains: dict[str, dict[str, Any]] = {}
    if trials and not clips._windows and clips._pixel_fields():
        unmixed, _ = split_mixing(parse_transforms(transforms))
        outputs = Outputs(unmixed, clips._pixel_fields(), dtype=dtype)
        gains, failed = try_changes(clips, outputs, trials, workers, renders=not measured.on_gpu)
        notes += failed
    report = {
        "device": description,
        "transfer": totals["transfer"],
        "workers": workers,
        "workers_reason": reason,
        "cores": cores,
        "cores_used": measured.cores_used,
        "clips": timing.clips,
        "seconds": timing.seconds,
        "clips_per_s": timing.clips_per_s,
        "first_batch_s": first_batch_s,
        "wait_s": timing.gains["wait_s"],
        "cache_hit_rate": measured.cache_hit_rate,
        "engines_share": measured.engines_share,
        "engines_busy": timing.gains["gpu_decode_s"] / timing.seconds,
        "fetch_wait": measured.fetch_wait,
        "fetched_bytes_per_s": timing.gains["fetched_bytes"] / timing.seconds,
        "requests_per_s": timing.gains["requests"] / timing.seconds,
        "stages": {
            stage: {"ms_per_clip": 1000 * spent[stage] / timing.clips, "busy": busy[stage]}
            for stage in (spent if measured.on_gpu else verdict.WORKER_STAGES)
        },
        "limit": verdict.limit(measured),
        "advice": verdict.advice(measured),
        "gains": gains,
        "notes": [note for note in notes if note],
    }
    (print_json if as_json else _show)(report)


def _show(report: Mapping[str, Any]) -> None:
    say(f"rate:    {report['clips_per_s']:,.1f} clips per second")
    say(f"start:   {report['first_batch_s']:.2f} s to the first batch")
    say(f"device:  {report['device']}, through {report['transfer']}")
    workers, cores = counted(report["workers"], "worker"), counted(report["cores"], "core")
    say(f"cpu:     {workers}, using {report['cores_used']:.1f} of {cores}")
    say(f"workers: {report['workers_reason']}")
    if report["cache_hit_rate"]:
        say(f"cache:   {report['cache_hit_rate']:.0%} hits")
    if share := report["engines_share"]:
        say(f"nvdec:   {share:.0%} of the clips, on {report['engines_busy']:.1f} engines at a time")
    if report["requests_per_s"] or report["fetch_wait"]:
        say(
            f"storage: {report['fetched_bytes_per_s'] / 1e6:,.1f} MB and "
            f"{report['requests_per_s']:,.0f} requests per second; the workers wait for it "
            f"{report['fetch_wait']:.0%} of the time"
        )
    say()
    say("stage    ms a clip   busy")
    for stage, times in report["stages"].items():
        say(f"{stage:8} {times['ms_per_clip']:9.3f} {times['busy']:6.0%}")
    say()
    say(f"limit:   {report['limit']}: {verdict.MEANINGS[report['limit']]}")
    for change in report["advice"]:
        say(f"try:     {change}")
    for change, gain in report["gains"].items():
        what = _CHANGES[change].format(size=decimal(gain.get("bytes", 0)), **gain)
        say(f"tried:   {gain['times']:.1f} times less CPU time with {what}")
    for note in report["notes"]:
        say(f"note:    {note}")
