"""Fields that are `like=` a picture: other pictures, values, flow and sound."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from support import media, sound
from support.flow_formats import flo_bytes, kitti_bytes, pfm_bytes
from support.loading import assert_same, joined, load, load_sample, make_loader, on_host, wait_until
from support.web import serving

import gpuload
from gpuload import Clip, Dense
from gpuload import transforms as T
from gpuload._tools.preview.captions import captioned

STORED = {"dtype": "uint8", "layout": "NTHWC"}
LARGE = np.array(media.panning(6, 128, 96))
SMALL = np.array([Image.fromarray(frame).reduce(4) for frame in LARGE])
RNG = np.random.default_rng(0)
DEPTH = RNG.integers(0, 2**16, (6, 24, 32)).astype(np.uint16)
FLOW = (RNG.integers(-9000, 9000, (5, 24, 32, 2)) / 64).astype(np.float32)
CROP_AND_FLIPS = [T.RandomCrop((12, 16)), T.RandomHorizontalFlip(), T.RandomVerticalFlip()]


def sample_of(transforms=(), frames=None, epoch=0, options=STORED, **others):
    item = {"lq": Clip(SMALL, frames=frames or Dense(3)), **others}
    return load_sample([item], 0, transforms, random=True, epoch=epoch, **options)


def cut(frames, sample, scale=1):
    """What a crop and a mirror make of (T, H, W, ...), by the sample's parameters."""
    left, top, width, height = (sample["box"] * scale).astype(int)
    part = frames[sample["frames"], top : top + height, left : left + width]
    return part[:, :, ::-1] if sample["flipped"] else part


def written(folder, suffix, files):
    folder.mkdir(parents=True)
    for number, file in enumerate(files, 1):
        (folder / f"frame_{number:04d}.{suffix}").write_bytes(file)
    return folder


def image_bytes(values, kind="PNG"):
    Image.fromarray(values).save(file := io.BytesIO(), kind)
    return file.getvalue()


def npy_bytes(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def grey_video(path, frames, pix_fmt):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 25, width=32, height=24, pix_fmt=pix_fmt)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format=pix_fmt)))
        container.mux(stream.encode())
    return path


def test_pairs_are_aligned_crops_on_every_device(tmp_path, device):
    small, large = (
        media.write_frames(tmp_path / name, frames, "{}.png")
        for name, frames in (("small", SMALL), ("large", LARGE))
    )
    item = {
        "gt": Clip(large, like="lq", scale=4),
        "lq": Clip(small, frames=Dense(3)),
        "same": Clip(SMALL[..., ::-1], like="lq"),
        "depth": Clip(DEPTH, like="lq", kind="values"),
    }
    options = {"transforms": CROP_AND_FLIPS[:2], "batch_size": 4, "shuffle": True, **STORED}
    batch = joined(load([item] * 8, device=device, with_params=True, cache="10MB", **options))
    assert len({*map(tuple, batch["box"])}) > 4
    for row in range(8):
        sample = {name: rows[row] for name, rows in batch.items()}
        np.testing.assert_array_equal(sample["lq"], cut(SMALL, sample))
        np.testing.assert_array_equal(sample["gt"], cut(LARGE, sample, 4))
        np.testing.assert_array_equal(sample["same"], sample["lq"][..., ::-1])
        np.testing.assert_array_equal(sample["depth"], cut(DEPTH, sample), strict=True)


# Each makes its list for a picture that is `k` times as large, and draws alike for any `k`.
AT_ANY_SIZE = [
    lambda k: [T.Crop(2 * k, -3 * k, 20 * k, 24 * k), T.ColorJitter(0.4, 0.4, 0.4, 0.1)],
    lambda k: [T.Resize(18 * k, "bicubic"), T.CenterCrop(16 * k), T.RandomVerticalFlip(1)],
    lambda k: [T.RandomHorizontalFlip(1), T.Resize(12 * k, "nearest"), T.Pad(2 * k, 99)],
    lambda k: [T.Pad(3 * k, padding_mode="reflect"), T.RandomSolarize(0.5, 1), T.GaussianBlur(3)],
    lambda k: [T.RandomHorizontalFlip(1), T.RandomRotation(40, "bilinear"), T.Resize(18 * k)],
    lambda k: [
        T.Normalize(0.5, 0.2),
        T.RandomAffine(20, scale=(0.8, 1.2), shear=9),
        T.TenCrop(8 * k),
    ],
]


@pytest.mark.parametrize("listed", AT_ANY_SIZE)
def test_a_pair_is_what_the_transforms_make_of_it_at_its_own_scale(listed, device):
    options = {"seed": 3, "device": device, "shuffle": True}
    item = {"lq": Clip(SMALL, frames=Dense(2)), "gt": Clip(LARGE, like="lq", scale=4)}
    [paired] = load([item], transforms=listed(1), **options)
    options["device"] = "cpu"
    [alone] = load([{"gt": Clip(LARGE, frames=Dense(2))}], transforms=listed(4), **options)
    assert np.abs(paired["gt"] - alone["gt"]).mean() < 1e-3


@pytest.mark.standin
def test_the_video_engines_decode_both_of_a_pair(tmp_path):
    small, large = (
        media.write_video(tmp_path / f"{k}.mp4", media.panning(4, 176 * k, 160 * k)) for k in (1, 2)
    )
    items = [{"lq": Clip(small, frames=Dense(2)), "gt": Clip(large, like="lq", scale=2)}] * 4
    options = {"transforms": CROP_AND_FLIPS, "shuffle": True, "device": "cuda", **STORED}
    with make_loader(items, decoder="gpu", **options) as loader:
        assert_same([on_host(batch) for batch in loader], load(items, decoder="cpu", **options))
        assert loader.stats()["gpu_decoded"] == 4


def test_a_smaller_picture_follows_a_larger_and_is_erased_with_it():
    item = {"gt": Clip(LARGE, frames=[1]), "lq": Clip(SMALL, like="gt", scale=0.25)}
    transforms = [T.RandomResizedCrop(48, (0.5, 1)), T.RandomErasing(1, value=1)]
    sample = load_sample([item], 0, transforms, **STORED)
    reduced = np.asarray(Image.fromarray(sample["gt"][0]).reduce(4))
    assert np.median(np.abs(reduced - sample["lq"][0].astype(int))) < 3
    assert (sample["lq"][0][reduced == 255] == 255).all() and (reduced == 255).any()


@pytest.mark.parametrize("last", [T.RandomHorizontalFlip(1), T.RandomRotation((90, 90))])
def test_a_pair_is_degraded_by_its_own_transforms(last, device):
    own = [T.GaussianBlur(5, (1, 1)), T.Resize(24, "bicubic"), T.ToBGR()]
    item = {"gt": Clip(LARGE), "lq": Clip(LARGE, like="gt", scale=0.25, transforms=own)}
    [batch] = load([item], transforms=[T.Crop(8, 12, 48, 48), last], device=device, **STORED)
    for name, steps in ("gt", [T.Crop(8, 12, 48, 48)]), ("lq", [*own, T.Crop(2, 3, 12, 12)]):
        expected = Clip(LARGE).load([*steps, last], **STORED).astype(int)
        assert np.abs(batch[name][0] - expected).max() <= 1


@pytest.mark.needs("torchvision")
def test_pairs_and_values_are_torchvisions():
    import torch
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.v2 import functional

    depth = RNG.random((6, 96, 128), np.float32)
    fields = {
        "gt": Clip(LARGE, like="lq", scale=4),
        "z": Clip(depth, like="lq", kind="values", scale=2),
    }
    transforms = [T.RandomCrop(20), T.RandomHorizontalFlip(), T.Resize(14)]
    for epoch in range(3):
        sample = sample_of(transforms, epoch=epoch, **fields)
        large = torch.from_numpy(cut(LARGE, sample, 4).copy()).permute(0, 3, 1, 2)
        expected = functional.resize(large, [56]).permute(0, 2, 3, 1).numpy()
        assert np.abs(sample["gt"] - expected.astype(int))[:, 1:-1, 1:-1].max() <= 2
        values = torch.from_numpy(cut(depth, sample, 4).copy())
        expected = functional.resize(values, [28], InterpolationMode.NEAREST_EXACT).numpy()
        np.testing.assert_array_equal(sample["z"], expected, strict=True)


def test_every_form_of_values_arrives_as_it_is_stored(tmp_path):
    metres, labels = (DEPTH / 999).astype(np.float32), DEPTH.astype(np.uint8)
    metres[:, ::5] = np.inf
    (tmp_path / "all.npy").write_bytes(npy_bytes(metres.astype(">f8")))
    pages = list(map(Image.fromarray, metres))
    pages[0].save(tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    pfms = [b"Pf\n32 24\n-1\n" + frame[::-1].tobytes() for frame in metres]
    forms = [
        (DEPTH, written(tmp_path / "16", "png", map(image_bytes, DEPTH))),
        (labels, list(map(image_bytes, labels))),
        (metres, written(tmp_path / "tif", "tif", (image_bytes(m, "TIFF") for m in metres))),
        (metres, tmp_path / "pages.tif"),
        (metres, written(tmp_path / "pfm", "pfm", pfms)),
        (metres, sorted(written(tmp_path / "npy", "npy", map(npy_bytes, metres)).iterdir())),
        (metres.astype(np.float64), tmp_path / "all.npy"),
        (metres, npy_bytes(np.asfortranarray(metres))),
        (DEPTH, grey_video(tmp_path / "16.mkv", DEPTH, "gray16le")),
        (labels, grey_video(tmp_path / "8.mkv", labels, "gray").read_bytes()),
        (labels > 99, (labels > 99)[..., None]),
        (DEPTH, list(DEPTH)),
    ]
    fields = {str(n): Clip(form, like="lq", kind="values") for n, (_, form) in enumerate(forms)}
    sample = sample_of([*CROP_AND_FLIPS[:2], T.Pad(1)], **fields)
    sample["box"] += 1, 1, -2, -2
    for number, (values, _) in enumerate(forms):
        expected = np.pad(cut(values, sample), ((0, 0), (1, 1), (1, 1)))
        np.testing.assert_array_equal(sample[str(number)], expected, str(number), strict=True)


def test_grey_in_a_colour_video_is_read_as_it_is_shown(tmp_path):
    greys = SMALL[..., :1].repeat(3, -1)
    path = media.write_video(tmp_path / "a.mkv", greys, "ffv1")
    sample = sample_of(z=Clip(path, like="lq", kind="values"))
    assert np.abs(sample["z"] - greys[sample["frames"], ..., 0].astype(int)).max() <= 1


def test_masks_for_each_instance_are_padded_to_the_most(device):
    masks = [RNG.random((6, count, 24, 32)) < 0.5 for count in (2, 0, 3)]
    items = [
        {"lq": Clip(SMALL, frames=[4, 1]), "masks": Clip(m, like="lq", kind="values")}
        for m in masks
    ]
    [batch] = load(items, transforms=[T.Crop(2, 3, 8, 9)], batch_size=3, device=device)
    assert batch["masks_length"].tolist() == [2, 0, 3]
    for row, own in zip(batch["masks"], masks, strict=True):
        np.testing.assert_array_equal(row[:, : own.shape[1]], own[[4, 1], :, 2:10, 3:12])
        assert not row[:, own.shape[1] :].any()


def test_a_flying_chairs_pair_and_every_pair_of_a_sintel_scene(tmp_path):
    frames = written(tmp_path / "clean", "png", map(image_bytes, SMALL))
    flow = written(tmp_path / "flow", "flo", map(flo_bytes, FLOW))
    images, fields = sorted(frames.iterdir()), sorted(flow.iterdir())
    pairs = [(Clip(images[i : i + 2], frames=[0, 1]), fields[i]) for i in range(5)]
    pairs += [(Clip(frames, frames=[i, i + 1]), fields[i]) for i in range(5)]
    pairs += [(Clip(frames, frames=[i, i + 1]), flow) for i in range(5)]
    items = [{"rgb": pair, "flow": Clip(own, like="rgb", kind="flow")} for pair, own in pairs]
    windows = gpuload.Clips([frames], frames=gpuload.Windows(2, hop=1))
    mapped = windows.map(lambda item: item | {"flow": Clip(flow, like="rgb", kind="flow")})
    for source in items, mapped:
        batch = joined(load(source, batch_size=5, **STORED))
        for row, (pair, motion) in enumerate(zip(batch["rgb"], batch["flow"], strict=True)):
            np.testing.assert_array_equal(pair, SMALL[row % 5 :][:2])
            np.testing.assert_array_equal(
                motion[:, 0], FLOW[row % 5].transpose(2, 0, 1), strict=True
            )
        assert len(batch["rgb"]) in (5, 15)


def test_unknown_flow_is_nan_in_every_form_and_a_repeated_frame_has_none():
    known = RNG.random((5, 24, 32)) < 0.7
    marked = np.where(known[..., None], FLOW, np.float32([1e10, 0]))
    expected = np.where(known[..., None], FLOW, np.nan).transpose(3, 0, 1, 2)
    forms = [
        list(map(flo_bytes, marked)),
        [pfm_bytes(field, ">") for field in marked],
        list(map(kitti_bytes, FLOW, known)),
        expected.swapaxes(0, 1).astype(np.float64),
        npy_bytes(marked),
    ]
    for form in forms:
        flow = sample_of(frames=[3, 4, 5, 5], flow=Clip(form, like="lq", kind="flow"))["flow"]
        np.testing.assert_array_equal(flow[:, :2], expected[:, 3:], strict=True)
        assert not flow[:, 2].any()


@pytest.mark.parametrize("scale", [1, 2])
def test_flow_leads_to_where_its_pixel_has_gone(scale):
    """A picture of places tells, with no formula of ours, where each output pixel came from."""
    rows, columns = np.mgrid[:480, :640]
    places = np.stack([columns, rows]).astype(np.float32)
    fields = {
        "places": Clip(np.stack([places + 999] * 6), like="lq", kind="values", scale=scale),
        "flow": Clip(
            np.broadcast_to([6.0, -2], (5, 48, 64, 2)), like="lq", kind="flow", scale=scale
        ),
    }
    turn = T.RandomAffine(180, scale=(0.8, 1.2), shear=15)
    for epoch in range(4):
        sample = sample_of([*CROP_AND_FLIPS, turn, T.Resize((40, 30))], epoch=epoch, **fields)
        came_from, flow = sample["places"][0], sample["flow"][:, 0]
        inside = came_from[0] > 0
        np.testing.assert_array_equal(~np.isnan(flow), [inside, inside])
        y, x = np.nonzero(inside)
        back = np.linalg.lstsq(np.c_[x, y, 1 + 0 * x], came_from[:, inside].T, rcond=None)[0][:2]
        np.testing.assert_allclose(flow[:, inside].T @ back, [[60, -20]] * len(x), atol=0.2)
    padded = sample_of([T.Pad(2, padding_mode="reflect")], **fields)["flow"]
    assert np.isfinite(padded).sum() == 2 * 2 * 24 * 32 * scale**2


def test_sound_is_that_of_clips_and_may_lie_in_a_file_of_its_own(tmp_path):
    film = sound.write_video(tmp_path / "a.mkv", "flac", frames=30)
    wave = sound.noise(20_000, 0)
    item = {
        "rgb": Clip(film, frames=Dense(5, 2)),
        "audio": Clip(film, like="rgb", kind="audio"),
        "held": Clip(film.read_bytes(), like="rgb", kind="audio"),
        "dub": Clip(sound.write(tmp_path / "a.wav", wave), like="rgb", kind="audio"),
    }
    clips = gpuload.Clips(
        [film], modalities=("rgb", "audio"), frames=Dense(5, 2), audio_window="clip"
    )
    sample, expected = (load_sample(source, 0, random=True) for source in ([item], clips))
    assert_same([{name: sample[name] for name in expected}], [expected])
    np.testing.assert_array_equal(sample["held"], sample["audio"])
    start = sample["frames"][0] * sound.RATE // 25
    np.testing.assert_array_equal(sample["dub"][0] * 2**15, wave[start:][: sample["dub_length"]])


def doubled(leader):
    """Copies of SMALL of every kind that is drawn or moved."""
    return {
        "gt": Clip(SMALL.repeat(2, 1).repeat(2, 2), like=leader, scale=2),
        "red": Clip(SMALL[..., 0], like=leader, kind="values"),
    }


def check_doubled(batch, picture="lq", prefix=""):
    np.testing.assert_array_equal(batch[prefix + "gt"][..., ::2, ::2, :], batch[picture])
    np.testing.assert_array_equal(batch[prefix + "red"], batch[picture][..., 0])


def test_they_follow_views_several_clips_and_a_clips_own_transforms():
    leader = Clip(SMALL, frames=Dense(2, clips=2), transforms=[T.RandomCrop(20)])
    transforms = {"a": T.Views(3, CROP_AND_FLIPS), "b": [T.ThreeCrop(8)]}
    [batch] = load([{"lq": leader, **doubled("lq")}], transforms=transforms, shuffle=True, **STORED)
    assert batch["a_gt"].shape == (1, 3, 2, 2, 24, 32, 3)
    check_doubled(batch, "a", "a_")
    check_doubled(batch, "b", "b_")


def test_they_follow_the_pictures_of_samples_and_of_buckets():
    item = {"lq": SMALL, **doubled("lq")}
    buckets = [gpuload.Bucket((24, 16), 2)]
    for source, options in (
        (gpuload.Samples([item], pixels="lq"), {"transforms": CROP_AND_FLIPS}),
        (gpuload.Samples([item], video="lq"), {"buckets": buckets}),
    ):
        check_doubled(load(source, shuffle=True, **STORED, **options)[0])
    still = {
        "lq": SMALL[0],
        "gt": Clip(LARGE[0], like="lq", scale=4),
        "z": Clip(DEPTH[0], like="lq", kind="values"),
    }
    sample = load_sample(gpuload.Samples([still], pixels="lq"), 0, **STORED)
    np.testing.assert_array_equal(sample["gt"], LARGE[0])
    np.testing.assert_array_equal(sample["z"], DEPTH[0])


def test_they_follow_within_and_across_the_parts_of_a_joined():
    own = {"lq": Clip(SMALL, frames=Dense(2)), **doubled("lq")}
    parts = {"a": [own], "b": [{"rgb": Clip(SMALL)}] * 2, "c": [doubled("b")] * 2}
    ids = {"a": ["x"], "b": ["x", "y"], "c": ["x", "y"]}
    source = gpuload.Joined(parts, ids=ids, missing="mask")
    [batch] = load(source, transforms=CROP_AND_FLIPS, batch_size=2, **STORED)
    check_doubled(batch, "a", "a_")
    check_doubled(batch, "b")
    assert batch["a_gt"].any(axis=(1, 2, 3, 4)).tolist() == [True, False]


def test_a_pair_is_cut_into_patches_and_shown_to_collate():
    item, patches = {"lq": Clip(SMALL, frames=[2]), **doubled("lq")}, [T.Patchify(4)]
    [batch] = load([item], transforms=patches, collate=lambda rows: {"size": rows[0]["gt"].shape})
    alone = Clip(SMALL.repeat(2, 1).repeat(2, 2), frames=[2]).load(patches)
    np.testing.assert_array_equal(batch["gt"], alone)
    assert batch["size"].tolist() == [3, 1, 48, 64] and batch["red"].shape == (1, 1, 24, 32)


@pytest.mark.needs("obstore")
def test_urls_of_every_kind_are_read_ahead(tmp_path):
    """The one worker waits for the first sample's picture, so only a dry run can ask for more."""
    files = {"lq.mkv": grey_video(tmp_path / "lq.mkv", SMALL[..., 0], "gray").read_bytes()}
    files |= {"gt.mkv": grey_video(tmp_path / "gt.mkv", SMALL[..., 1], "gray").read_bytes()}
    files |= {"values.npy": npy_bytes(DEPTH), "flow.flo": flo_bytes(FLOW[1])}
    for row in range(2):
        for name, data in files.items():
            (tmp_path / f"{row}{name}").write_bytes(data)

    def item(path):
        return {
            "lq": Clip(path("lq.mkv"), frames=[1, 2]),
            "gt": Clip(path("gt.mkv"), like="lq"),
            "z": Clip(path("values.npy"), like="lq", kind="values"),
            "flow": Clip(path("flow.flo"), like="lq", kind="flow"),
        }

    def hold_the_first(request):
        if request.path == "/0lq.mkv":
            wait_until(lambda: {f"/1{name}" for name in files} <= {r.path for r in web.asked})

    with serving(tmp_path) as web:
        web.fault = hold_the_first
        items = [item(lambda name, r=r: web.urls([tmp_path / f"{r}{name}"])[0]) for r in range(2)]
        batches = load(items, num_workers=1, batch_size=2)
    assert_same(batches, load([item(lambda name: tmp_path / f"0{name}")] * 2, batch_size=2))


def test_preview_draws_every_kind():
    masks = np.zeros((6, 2, 24, 32), bool)
    masks[:, 1, :4] = True
    item = {"lq": Clip(SMALL, frames=Dense(3)), **doubled("lq")}
    item["masks"] = Clip(masks, like="lq", kind="values")
    item["flow"] = Clip(np.broadcast_to([3.0, 0], (5, 24, 32, 2)), like="lq", kind="flow")
    source, transforms = gpuload.Samples([item]), [T.Pad((0, 0, 1, 0)), T.Normalize(0.5, 0.1)]
    [batch] = load(source, transforms=transforms, with_params=True)
    [(_, (small, large, red, instances, flow))] = captioned(batch, source, transforms)
    np.testing.assert_array_equal(large[:, ::2, ::2], small)
    assert np.corrcoef(red[..., 1].ravel(), small[..., 0].ravel())[0, 1] > 0.999
    assert instances[:, :4, :32].any(axis=-1).all() and not instances[:, 4:].any()
    assert (flow[:2, :, :32] == (255, 0, 0)).all() and not flow[:, :, 32].any()


def test_mixup_mixes_a_pair_alike_and_the_rest_is_refused():
    items = [
        {"lq": Clip(f), "gt": Clip(f.repeat(2, 1).repeat(2, 2), like="lq", scale=2), "label": n}
        for n, f in enumerate((SMALL, 255 - SMALL))
    ]
    [batch] = load(items, transforms=[T.MixUp(num_classes=2)], batch_size=2)
    assert 0 < batch["label"][0, 0] < 1
    np.testing.assert_allclose(batch["gt"][..., ::2, ::2], batch["lq"], atol=1e-6)
    with pytest.raises(gpuload.SampleError, match="CutMix cannot cut the same box from 'gt'"):
        load(items, transforms=[T.CutMix(num_classes=2)], batch_size=2)
    with pytest.raises(gpuload.SampleError, match="cannot mix its 'red'"):
        load([items[0] | doubled("lq")], transforms=[T.MixUp(num_classes=2)])


@pytest.mark.parametrize(
    ("fields", "options", "match"),
    [
        (
            {"x": Clip(LARGE[:5], like="lq")},
            {},
            "in its 'x': its length is 5, but that of its picture is 6",
        ),
        ({"x": Clip(DEPTH[0], like="lq", kind="values")}, {}, "its length is 1"),
        ({"x": Clip(FLOW[:4], like="lq", kind="flow")}, {}, "a field for each frame but the last"),
        ({"x": Clip(LARGE[:, :80], like="lq")}, {}, "'x' is for a picture of 128x80"),
        (
            {"x": Clip(DEPTH.swapaxes(1, 2), like="lq", kind="values")},
            {},
            "'x' is for a picture of 24x32",
        ),
        ({"x": Clip(FLOW, like="lq", kind="flow")}, {"frames": Dense(2, 2)}, "choose neighbours"),
        ({"x": Clip(FLOW, like="lq", kind="flow")}, {"frames": [1, 0]}, "frame 0 is shown after"),
        ({"x": Clip(FLOW, like="lq", kind="flow")}, {"frames": [1]}, "shows only one"),
        ({"x": Clip(DEPTH[:5, ..., None], like="lq", kind="flow")}, {}, r"shape \(H, W, 2\)"),
        ({"x": Clip([image_bytes(SMALL[0])] * 6, like="lq", kind="values")}, {}, "holds colours"),
        (
            {"x": Clip([*DEPTH[:5], DEPTH[0, :9]], like="lq", kind="values")},
            {"frames": [4, 5]},
            "differ in size",
        ),
        ({"x": Clip("/no/a.mp4", like="lq")}, {}, r"in its 'x' \(/no/a.mp4\): there is no such"),
        ({"x": Clip(SMALL, like="hq")}, {}, r"item lacks; name one of its pictures \('lq'\)"),
        ({"x": Clip(SMALL, like="y"), "y": SMALL}, {}, "which is no picture"),
        ({"x": Clip(SMALL, like="lq"), "y": Clip(SMALL, like="x")}, {}, "is itself like='lq'"),
        ({"x": Clip(Clip(SMALL, span=(1, 5)), like="lq")}, {}, "a part of its file"),
        ({"x": Clip(SMALL, like="lq", transforms=[T.Crop(0, 0, 12, 16)])}, {}, "and no more"),
        ({"x": Clip(SMALL, like="lq")}, {"transforms": {"x": []}}, "takes its transforms"),
        ({"x": Clip(SMALL, like="lq")}, {"transforms": [T.Lambda(lambda c, r: c)]}, "Lambda"),
    ],
)
def test_what_could_fall_out_of_step_is_a_bad_sample(fields, options, match):
    with pytest.raises(gpuload.SampleError, match=match):
        sample_of(**options, **fields)


def test_what_followed_a_picture_cannot_stay_when_that_is_made_like_another():
    def paired(item):
        return item | {"lq": Clip(SMALL), "rgb": Clip(item["rgb"], like="lq")}

    with pytest.raises(gpuload.SampleError, match="'flow' follows 'rgb', which is now like='lq'"):
        load_sample(gpuload.Synthetic(1, modalities=("rgb", "flow")).map(paired), 0)


def test_a_gap_in_the_files_is_a_bad_sample(tmp_path):
    frames = written(tmp_path / "a", "png", map(image_bytes, SMALL))
    depth = written(tmp_path / "b", "png", map(image_bytes, DEPTH))
    flow = written(tmp_path / "c", "flo", map(flo_bytes, FLOW))
    for missing in frames / "frame_0003.png", depth / "frame_0004.png", flow / "frame_0003.flo":
        missing.unlink()
    for other, kind, match in (
        (depth, "values", "different gaps"),
        (flow, "flow", "frame 2 is shown"),
    ):
        item = {"rgb": Clip(frames, frames=[0, 1, 2]), "x": Clip(other, like="rgb", kind=kind)}
        with pytest.raises(gpuload.SampleError, match=match):
            load_sample([item], 0)


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        ({"kind": "values"}, "give like= too"),
        ({"like": 3}, "the name of a field"),
        ({"like": "a", "kind": "depth"}, "kind must be"),
        ({"like": "a", "scale": 0}, "scale must be"),
        ({"like": "a", "kind": "audio", "scale": 2}, "no size to scale"),
        ({"like": "a", "frames": [0]}, "takes the frames"),
        ({"like": "a", "kind": "flow", "transforms": [T.Resize(8)]}, "takes the frames and the"),
    ],
)
def test_a_bad_argument_is_refused(arguments, match):
    with pytest.raises((TypeError, ValueError), match=match):
        Clip(SMALL, **arguments)


def test_load_says_what_to_do():
    with pytest.raises(TypeError, match="loads only with that field"):
        Clip(SMALL, like="lq").load()


@pytest.mark.parametrize("square_pixels", [True, False])
def test_a_pair_of_anamorphic_videos(tmp_path, square_pixels):
    with av.open(path := str(tmp_path / "wide.mp4"), "w") as file:
        stream = file.add_stream("libx264", rate=10, width=128, height=96)
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        for frame in [*map(av.VideoFrame.from_ndarray, LARGE), None]:
            file.mux(stream.encode(frame))
    clips = gpuload.Clips([path], frames=Dense(3), square_pixels=square_pixels)
    source = clips.map(lambda item: item | {"twin": Clip(path, like="rgb")})
    sample = load_sample(source, 0, CROP_AND_FLIPS, random=True, **STORED)
    assert np.abs(sample["twin"].astype(int) - sample["rgb"]).max() <= 1
