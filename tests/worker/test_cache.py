"""`cache=` and `device_cache=`: the same bytes from less work."""

import shutil

import pytest
from support import AWKWARD, media
from support.loading import assert_same, load, make_loader, on_host

import gpuload
from gpuload import transforms as T

AUGMENT = [T.RandomResizedCrop(24), T.RandomHorizontalFlip()]
OPTIONS = {"transforms": AUGMENT, "shuffle": True, "batch_size": 4, "with_params": True}


def epochs_with_stats(clips, epochs=3, **options):
    batches, stats = [], []
    with make_loader(clips, **{**OPTIONS, **options}) as loader:
        for _ in range(epochs):
            batches += map(on_host, loader)
            stats.append(loader.stats())
    return batches, stats


@pytest.mark.parametrize(
    "device, caches",
    [
        ("cpu", {"cache": "8MB"}),
        ("cuda", {"cache": "8MB"}),
        ("cuda", {"device_cache": "8MB"}),
        ("cuda", {"device_cache": 600_000, "cache": "8MB"}),
    ],
)
def test_cached_bytes_equal_uncached_ones(dataset, device, caches):
    clips = gpuload.Clips(dataset, modalities=("rgb", "flow"), frames=gpuload.Segments(3))
    batches, stats = epochs_with_stats(clips, device=device, num_workers=2, **caches)
    assert_same(batches, load(clips, epochs=3, device=device, **OPTIONS))
    assert stats[2]["cache_hits"] - stats[1]["cache_hits"] == 10


def test_every_kind_of_footage(device):
    names = ["rotated_90.mp4", "odd_size.webm", "bt2020_10bit.mp4", "packed_b_frames.avi"]
    names += ["size_change.ts", "greyscale", "mixed_encodings", "missing_frame", "exif_rotated"]
    clips = gpuload.Clips([AWKWARD / name for name in names], frames=gpuload.Segments(3))
    batches, _ = epochs_with_stats(clips, device=device, cache="64MB")
    assert_same(batches, load(clips, epochs=3, device=device, **OPTIONS))


def test_timestamps_and_lambda():
    clips = gpuload.Clips([AWKWARD / "variable_rate.mp4"] * 4, frames=gpuload.Dense(4, fps=5))
    options = {**OPTIONS, "transforms": [T.Lambda(lambda clip, rng: 255 - clip), *AUGMENT]}
    batches, stats = epochs_with_stats(clips, cache="2MB", **options)
    assert_same(batches, load(clips, epochs=3, **options))
    assert stats[-1]["cache_hits"] >= 11  # the four entries share one video


def test_a_cached_clip_needs_no_file(dataset, tmp_path):
    clips = gpuload.Clips(shutil.copytree(dataset, tmp_path / "copy"))
    with make_loader(clips, batch_size=10, cache="8MB") as loader:
        first = list(map(on_host, loader))
        shutil.rmtree(tmp_path / "copy")
        for _ in range(6):
            assert_same(list(map(on_host, loader)), first)


def test_a_cache_of_30_percent_gives_30_percent_hits(dataset):
    clip_bytes = 12 * 64 * 48 * 1.5
    _, stats = epochs_with_stats(gpuload.Clips(dataset), epochs=5, cache=3.5 * clip_bytes)
    assert stats[4]["cache_hits"] - stats[1]["cache_hits"] == 3 * 3
    assert stats[4]["cache_hit_rate"] == pytest.approx(0.3 * 4 / 5, abs=0.07)


def test_damage_in_an_unused_frame_changes_nothing():
    clips = gpuload.Clips([AWKWARD / "cut_jpeg"], frames=[0, 1])
    assert_same(load(clips, epochs=2, cache="8MB"), load(clips, epochs=2))


def test_later_epochs_upload_only_plans(tmp_path):
    for seed in range(4):
        media.write_frames(tmp_path / str(seed), media.panning(6, 320, 240, seed))
    clips, planes = gpuload.Clips(tmp_path, frames=gpuload.Segments(4)), 4 * 6 * 320 * 240 * 1.5
    _, stats = epochs_with_stats(clips, device="cuda", device_cache="16MB", batch_size=2)
    uploaded = [entry["uploaded_bytes"] for entry in stats]
    assert planes <= uploaded[0] < 1.02 * planes
    assert 0 < uploaded[1] - uploaded[0] < 4 * 2500
    assert 0 < uploaded[2] - uploaded[1] < 4 * 2500
