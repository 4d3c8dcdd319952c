"""The code in docs/recipes.md and docs/transforms.md, run as it is written."""

from functools import partial

import numpy as np
import pytest
from support import ROOT, media
from support.manual import code_by_heading
from support.plans import render_sample, transformed

import gpuload
from gpuload import _native
from gpuload._plan.recipe import Recipe
from gpuload._worker.sample import Sample

COLOUR = np.array([150, 100, 60], np.uint8)
IMAGENET = (COLOUR / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
# The shapes of a training sample and a test sample, flow's channels, and what COLOUR becomes.
RECIPES = {
    "TSN": ((3, 3, 224, 224), (10, 3, 25, 224, 224), 10, IMAGENET),
    "I3D": ((3, 64, 224, 224), (3, 64, 224, 224), 2, COLOUR / 127.5 - 1),
    "SlowFast": ((3, 32, 224, 224), (30, 3, 32, 256, 256), None, (COLOUR / 255 - 0.45) / 0.225),
    "fbresnet": ((3, 1, 224, 224), (3, 1, 224, 224), None, IMAGENET),
}


class RecordingLoader(gpuload.Loader):
    def __init__(self, clips, **options):
        super().__init__(clips, **options)
        self.load = partial(clips._load, 0)
        self.channels = clips._pixel_channels()
        self.transforms = options["transforms"]

    def shapes(self):
        """Without rendering: a test sample may take hundreds of megabytes."""
        recipe = Recipe(self.transforms, self.channels)
        self.load(sample := Sample(_native.Arena(), recipe, np.random.default_rng(0), True))
        return {field.name: field.shape for field in sample.fields}


@pytest.mark.parametrize("name", RECIPES)
def test_recipe(tmp_path, monkeypatch, name):
    root = media.write_flow(media.write_frames(tmp_path, [np.tile(COLOUR, (48, 64, 1))] * 8), 7)
    code = code_by_heading("recipes.md")
    assert list(code) == ["Recipes", *RECIPES]
    monkeypatch.setattr(gpuload, "Loader", RecordingLoader)
    exec(code["Recipes"] + code[name], names := {"root": root})

    *shapes, flow_channels, expected = RECIPES[name]
    for loader, shape in zip((names["train"], names["test"]), shapes, strict=True):
        flow = {"flow": (*shape[:-4], flow_channels, *shape[-3:])} if flow_channels else {}
        assert loader.shapes() == {"rgb": shape, **flow}
    steady = names["test" if name == "fbresnet" else "train"]
    rgb = render_sample(steady.load, steady.channels, steady.transforms)["rgb"]
    np.testing.assert_allclose(rgb.mean(axis=(1, 2, 3), dtype=float), expected, atol=0.03)


def test_the_examples_of_the_transforms_page():
    names = {}
    for code in code_by_heading("transforms.md").values():
        exec(code, names)
        clip = np.array(media.panning(2))
        assert transformed(clip, names["transforms"])["rgb"].shape == (2, 224, 224, 3)


def test_the_transforms_page_lists_every_transform():
    page = (ROOT / "docs" / "transforms.md").read_text()
    assert [name for name in gpuload.transforms.__all__ if f"`{name}(" not in page] == []
