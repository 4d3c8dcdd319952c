"""Making plans and running them on each kernel, with no loader process."""

from functools import cache

import numpy as np

from gpuload import _native
from gpuload._decode.decoder import RawFrames
from gpuload._devices.cuda_driver import Context, Stream, call
from gpuload._devices.cuda_kernels import Kernels
from gpuload._devices.cuda_memory import DeviceMemory
from gpuload._plan.launch import Launch
from gpuload._plan.layout import Layout, align
from gpuload._plan.recipe import Recipe
from gpuload._worker.sample import Sample, Track
from support import reference

_GPU_BYTES = 32 << 20


@cache
def _gpu():
    context = Context(0)
    buffers = [DeviceMemory(context, _GPU_BYTES) for _ in range(3)]
    return context, Kernels(context), Stream(context), buffers


def _run_on_gpu(plans, batch, cached):
    context, kernels, stream, buffers = _gpu()
    stacked = np.zeros((len(plans), align(max(map(len, plans)))), np.uint8)
    for row, plan in zip(stacked, plans, strict=True):
        row[: len(plan)] = plan
    _, views, jobs = zip(*map(reference.tables, plans), strict=True)
    views = np.concatenate(views)
    size = views["out_size"].max(axis=0).tolist()
    needs_mean, tiles = bool((views["mean_step"] >= 0).any()), set(views["tile"].tolist())
    launch = Launch(len(plans), max(map(len, jobs)), *size, needs_mean, tiles)
    plans_at, cache_at, batch_at = addresses = [buffer.address for buffer in buffers]
    with context.current():
        for address, array in zip(addresses, (stacked, cached, batch), strict=True):
            if array is not None:
                assert array.nbytes <= _GPU_BYTES
                call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, stream.handle)
        kernels.render(launch, plans_at, stacked.shape[1], cache_at, batch_at, stream.handle)
        call("cuMemcpyDtoHAsync", batch.ctypes.data, batch_at, batch.nbytes, stream.handle)
        call("cuStreamSynchronize", stream.handle)


def _with_slack(array):
    """The kernel may load these bytes, but must give them no weight."""
    return np.concatenate([array, np.full(_native.READ_SLACK, 255, np.uint8)])


def run(kernel, plans, batch, cached=None):
    """Render into the bytes `batch`, on "cpu" (the fastest there is), "portable" or "cuda"."""
    if kernel == "cuda":
        _run_on_gpu(plans, batch, cached)
        return batch
    cached = None if cached is None else _with_slack(cached)
    for plan in plans:
        _native.render(_with_slack(plan), batch, cached, avx2=kernel != "portable")
    return batch


def render_sample(load, channels, transforms, *, device="cpu", seed=0, random=False, **options):
    """The fields of the one sample that `load(sample)` fills, with its parameters and no N axis."""
    recipe = Recipe(transforms, channels, with_params=True, **options)
    sample = Sample(_native.Arena(), recipe, np.random.default_rng(seed), random)
    load(sample)
    layout = Layout(tuple(sample.fields), 1)
    sample.seal(layout, 0)
    batch = run(device, [sample.arena.data()], np.zeros(layout.nbytes, np.uint8))
    return sample.values | {
        field.name: np.ndarray(field.shape, field.dtype, batch, layout.offsets[field.name])
        for field in sample.fields
        if field.kind == "pixels"
    }


def transformed(clip, transforms, *, flow=None, label=None, **options):
    """`clip` is uint8 (T, H, W, C), and `flow` has x and y for channels. Pixels keep that order."""
    time = np.arange(len(clip))[None]
    tracks = [Track("rgb", RawFrames(clip), time[..., None], clip.shape[-1])]
    channels = {"rgb": clip.shape[-1]}
    if flow is not None:
        planes = RawFrames([frame[..., d] for frame in flow for d in range(2)])
        tracks.append(Track("flow", planes, 2 * time[..., None] + np.arange(2), channels=1))
        channels["flow"] = 2

    def load(sample):
        sample.add_tracks(tracks, time)
        if label is not None:
            sample.add_label(np.asarray(label))

    return render_sample(load, channels, transforms, layout="NTHWC", **options)
