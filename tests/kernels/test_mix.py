"""Mixing a batch in place, on each kernel, against torchvision's and timm's arithmetic."""

import itertools

import numpy as np
import pytest
import torch
from support.plans import _gpu
from timm.data.mixup import mixup_target
from torchvision import tv_tensors
from torchvision.transforms import v2

from gpuload import _native
from gpuload import transforms as T
from gpuload._devices.cuda_driver import call
from gpuload._devices.cuda_mix import queue_mix
from gpuload._plan.layout import Field, Layout
from gpuload._plan.mix_plan import plan_mix
from gpuload._plan.mixing import split_mixing
from gpuload._plan.view_table import arrange

DTYPES = "float32", "float16", "bfloat16", "uint8"


def planned(transform, sizes, layout="NCTHW", dtype="float32", valid=None, seed=0):
    """`sizes` is in the order NVCTHW."""
    axes = arrange(layout, sizes, "")
    batch = Layout((Field("rgb", "pixels", dtype, *axes[:2]),), sizes[0])
    _, mixing = split_mixing([transform])
    valid = valid or [True] * sizes[0]
    return plan_mix(mixing, batch, {"rgb": axes.strides}, valid, np.random.default_rng(seed))


def mixed(kernel, plan, clips, layout="NCTHW"):
    order = ["NVCTHW".index(axis) for axis in layout.replace("N", "NV")]
    stored = clips.permute(order).clone(memory_format=torch.contiguous_format)
    batch = stored.view(-1).view(torch.uint8).numpy()
    if kernel == "cuda":
        context, kernels, stream, (ring, pixels, _) = _gpu()
        with context.current():
            for to, array in (ring, plan.ring), (pixels, batch):
                call(
                    "cuMemcpyHtoDAsync", to.address, array.ctypes.data, array.nbytes, stream.handle
                )
            queue_mix(kernels.mix, plan, ring.address, pixels.address, stream.handle)
            call("cuMemcpyDtoHAsync", batch.ctypes.data, pixels.address, len(batch), stream.handle)
            call("cuStreamSynchronize", stream.handle)
    most = _native.BEST_ISA if kernel == "cpu" else _native.Isa.portable
    for region in plan.regions if kernel != "cuda" else ():
        for piece in itertools.pairwise((0, region.elements // 3, region.elements)):
            _native.mix(batch, plan.ring, *region, *piece, most)
    return stored.permute(np.argsort(order).tolist())


def noise(sizes, dtype="float32"):
    values = torch.randn(sizes, generator=torch.Generator().manual_seed(0))
    values = (values * 60 + 128).clamp(0, 255) if dtype == "uint8" else values**7  # tiny ones too
    return values.to(getattr(torch, dtype))


def torchvisions(transform, clips, **params):
    params |= {"labels": None, "batch_size": len(clips)}
    return transform.transform(tv_tensors.Video(clips.flatten(1, 2).float()), params).view(
        clips.shape
    )


def box_of(before, after):
    rows, columns = (before != after).flatten(0, 3).any(0).nonzero().T.tolist() or ([], [])
    return (min(columns), min(rows), max(columns) + 1, max(rows) + 1) if rows else (0, 0, 0, 0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sizes", [(3, 1, 3, 2, 7, 9), (4, 2, 3, 2, 48, 64)])
def test_mixup_is_torchvisions_rounded_once_on_every_kernel(dtype, sizes):
    clips, plan = noise(sizes, dtype), planned(T.MixUp(), sizes, dtype=dtype)
    expected = torchvisions(v2.MixUp(), clips, lam=plan.weight)
    results = [mixed(kernel, plan, clips) for kernel in ("cpu", "portable", "cuda")]
    assert all(torch.equal(result, results[0]) for result in results)
    share = 0 if dtype == "uint8" else torch.finfo(clips.dtype).eps / 2
    slack = (
        0.501 if dtype == "uint8" else 3e-7 * (clips.abs() + clips.roll(1, 0).abs()).float() + 6e-8
    )
    assert ((results[0].float() - expected).abs() <= share * expected.abs() + slack).all()


@pytest.mark.parametrize("kernel", ["cpu", "cuda"])
def test_every_layout_and_fillers(kernel):
    sizes, valid = (5, 2, 3, 2, 8, 16), [False, True, True, False, True]
    for seed, layout in enumerate(map("".join, itertools.permutations("NCTHW"))):
        dtype, clips = DTYPES[seed % 4], noise(sizes, DTYPES[seed % 4])
        plan = planned(T.CutMix(), sizes, layout, dtype, valid, seed)
        result = mixed(kernel, plan, clips, layout)
        left, top, right, bottom = box = box_of(clips, result)
        assert torch.equal(result[valid].float(), torchvisions(v2.CutMix(), clips[valid], box=box))
        assert torch.equal(result[[0, 3]], clips[[0, 3]])
        assert plan.weight == pytest.approx(1 - (right - left) * (bottom - top) / 128)

        plan = planned(T.MixUp(), sizes, layout, "float32", valid, seed)
        clips = noise(sizes, "uint8") / 255
        expected = torchvisions(v2.MixUp(), clips[valid], lam=plan.weight)
        torch.testing.assert_close(mixed(kernel, plan, clips, layout)[valid], expected)


@pytest.mark.parametrize("name, alpha", [("MixUp", 0.3), ("CutMix", 1.0)])
def test_the_draws_follow_torchvisions(name, alpha):
    ours, theirs, sizes = getattr(T, name)(alpha=alpha), getattr(v2, name)(alpha=alpha), (24, 40)
    torch.manual_seed(0)
    drawn = [theirs.make_params([torch.empty(1, 3, *sizes)]) for _ in range(1500)]
    expected = np.sort([params.get("lam", params.get("lam_adjusted")) for params in drawn])
    weights = np.sort([planned(ours, (2, 1, 3, 1, *sizes), seed=s).weight for s in range(1500)])
    assert np.abs(weights - expected).mean() < 0.02


def test_smoothing_is_timms():
    """timm pairs the ends of a batch, which for two samples is torchvision's pairing."""
    plan = planned(T.MixUp(num_classes=5, label_smoothing=0.1), (2, 1, 3, 1, 4, 4))
    expected = mixup_target(torch.tensor([3, 1]), 5, plan.weight, smoothing=0.1)
    np.testing.assert_allclose(plan.labels(np.eye(5, dtype=np.float32)[[3, 1]]), expected, 1e-6)


def test_a_region_outside_the_batch_is_refused():
    plan = planned(T.MixUp(), (2, 1, 3, 1, 4, 4))
    with pytest.raises(IndexError, match="outside the batch"):
        _native.mix(np.zeros(383, np.uint8), plan.ring, *plan.regions[0], 0, 48, _native.BEST_ISA)
