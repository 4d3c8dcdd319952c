"""The code in docs/recipes.md and docs/transforms.md, run as it is written."""

from functools import partial

import numpy as np
import pytest
from support import ROOT, media
from support.manual import code_by_heading
from support.plans import transformed

import gpuload

COLOUR = np.array([150, 100, 60], np.uint8)
IMAGENET = (COLOUR / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
# The shapes of a training sample and a test sample, flow's channels, and what COLOUR becomes.
RECIPES = {
    "TSN": ((3, 3, 224, 224), (10, 3, 25, 224, 224), 10, IMAGENET),
    "I3D": ((3, 64, 224, 224), (3, 64, 224, 224), 2, COLOUR / 127.5 - 1),
    "SlowFast": ((3, 32, 224, 224), (30, 3, 32, 256, 256), None, (COLOUR / 255 - 0.45) / 0.225),
    "fbresnet": ((3, 1, 224, 224), (3, 1, 224, 224), None, IMAGENET),
}


def only_batch(loader):
    """Views, since a test sample may take hundreds of megabytes."""
    with loader:
        (batch,) = loader
    return batch


@pytest.mark.parametrize("name", RECIPES)
def test_recipe(tmp_path, monkeypatch, name):
    root = media.write_flow(media.write_frames(tmp_path, [np.tile(COLOUR, (48, 64, 1))] * 8), 7)
    code = code_by_heading("recipes.md")
    assert list(code) == ["Recipes", *RECIPES, "VideoMAE", "Multi-crop"]  # tested next door
    monkeypatch.setattr(gpuload, "Loader", partial(gpuload.Loader, device="cpu", num_workers=1))
    exec(code["Recipes"] + code[name], names := {"root": root})

    *shapes, flow_channels, expected = RECIPES[name]
    for split, shape in zip(("train", "test"), shapes, strict=True):
        batch = only_batch(names[split])
        flow = {"flow": (1, *shape[:-4], flow_channels, *shape[-3:])} if flow_channels else {}
        pixels = {key: batch[key].shape for key in batch.keys() - {"index", "valid"}}
        assert pixels == {"rgb": (1, *shape), **flow}
        if (name, split) != ("fbresnet", "train"):  # whose colours are drawn
            colours = np.moveaxis(batch["rgb"][..., ::16, ::16], -4, -1).astype(float)
            np.testing.assert_allclose(colours - expected, 0, atol=0.03)


def test_the_examples_of_the_transforms_page():
    names = {}
    examples = code_by_heading("transforms.md")
    assert examples
    for code in examples.values():
        exec(code, names)
        clip = np.array(media.panning(2))
        assert transformed(clip, names["transforms"])["rgb"].shape == (2, 224, 224, 3)


def test_the_transforms_page_lists_every_transform():
    page = (ROOT / "docs" / "transforms.md").read_text()
    assert [name for name in gpuload.transforms.__all__ if f"`{name}(" not in page] == []
