"""The multi-crop recipe of docs/recipes.md, run as it is written."""

from functools import partial

import numpy as np
import pytest
from support import media
from support.loading import on_host
from support.manual import code_by_heading

import gpuload


@pytest.mark.parametrize("device", ["cuda"])
def test_the_cpu_and_the_gpu_give_the_same_ten_views(tmp_path, monkeypatch, device):
    root, code = media.write_frames(tmp_path, media.panning(4)), code_by_heading("recipes.md")
    batches, loader = [], partial(gpuload.Loader, framework="dlpack", num_workers=1)
    for each in ("cpu", device):
        monkeypatch.setattr(gpuload, "Loader", partial(loader, device=each))
        exec(code["Recipes"] + code["Multi-crop"], names := {"root": root})
        with names["train"] as train:
            batches += map(on_host, train)

    on_cpu, on_gpu = batches
    shapes = {name: on_cpu[name].shape for name in on_cpu.keys() - {"index", "valid"}}
    large = 1, 3, 8, 224, 224
    assert shapes == {"first": large, "second": large, "small": (1, 8, 3, 8, 96, 96)}
    assert len(set(on_cpu["small"][0].mean(axis=(1, 2, 3, 4)))) == 8
    for name in shapes:
        levels = np.abs(on_cpu[name] - on_gpu[name]) * 0.225 * 255
        assert levels.mean() < 0.1 and on_cpu[name].std() > 0.1
