"""Joining sources by id."""

import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import media
from support.loading import assert_same, load, load_sample, make_loader, on_host
from support.records import write_lmdb
from support.sequences import batch_of, padded, ramps, write_npy

import gpuload
from gpuload import Joined, Sequences, Targets, Transcripts
from gpuload import transforms as T

NAMES = "abcdef"
LENGTHS = dict(zip(NAMES, [5, 20, 9, 1, 14, 7], strict=True))
ARRAYS = dict(zip(NAMES, ramps(LENGTHS.values()), strict=True))
SCORES = {name: number + 0.5 for number, name in enumerate(NAMES)}
GREYS = {name: 40 * (number + 1) for number, name in enumerate(NAMES)}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """All six have features; "b" has no clip, and "c" no words."""
    root = tmp_path_factory.mktemp("multimodal")
    write_npy(root / "fbank", ARRAYS.values(), NAMES)
    for name in "acdef":
        frames = [np.full((24, 32, 3), GREYS[name], np.uint8)] * 3
        folder = media.write_frames(root / "videos" / f"class{name > 'c':d}" / name, frames)
        media.write_flow(folder, 2, 32, 24)
    lines = [f"{n} 1 {i} 0.5 {n}\n" for n in "fedba" for i in range(NAMES.index(n) + 1)]
    (root / "words.ctm").write_text("".join(lines))
    return root


def scores(names=NAMES):
    return Targets({f"{name}.mp4": SCORES[name] for name in names})


def test_parts_meet_by_id_whatever_their_order(root):
    parts = {"score": scores("fdbaec"), "audio": Sequences(root / "fbank", pad_multiple=8)}
    batch = batch_of(source := Joined(parts), [0, 1, 3])
    assert list(source.ids) == list("fdbaec") and source.parts == parts
    assert set(batch) == {"score", "audio", "audio_length"}
    assert_array_equal(batch["audio"], padded([ARRAYS[name] for name in "fda"], 8))
    assert batch["score"].tolist() == [SCORES[name] for name in "fda"]


def test_a_missing_part_is_an_error_a_dropped_sample_or_a_mask(root):
    parts = {"text": Transcripts(root / "words.ctm"), "label": scores("abcdf")}
    with pytest.raises(ValueError, match="'text' lacks 1 of the 6 ids: 'c'; give missing='drop'"):
        Joined(parts)
    dropped = Joined(parts, missing="drop")
    assert list(dropped.ids) == list("fdba") and dropped.missing == {"text": ["c"], "label": ["e"]}
    masked = Joined(parts, missing="mask")
    assert list(masked.ids) == list("fedbac") and masked._fingerprint() != dropped._fingerprint()
    assert {name: value.tolist() for name, value in batch_of(masked, [4, 5]).items()} == {
        "text": [[parts["text"].vocabulary["a"]], [0]],
        "text_length": [1, 0],
        "text_times": [[[0, 0.5]], [[0, 0]]],
        "text_present": [True, False],
        "label": [0.5, 2.5],
        "label_present": [True, True],
    }
    assert batch_of(masked, [1])["label"].tolist() == [0]
    assert batch_of(masked, [5])["text"].shape == (1, 1)


@pytest.mark.parametrize("missing", ["raise", "mask"])
def test_what_a_filter_left_out_is_not_missing(root, missing):
    parts = {"label": scores(), "audio": Sequences(root / "fbank", min_length=6, max_length=19)}
    assert list(Joined(parts, missing=missing).ids) == list("cef")


def test_ids_of_ones_own_and_a_split(root, tmp_path):
    rows = [{"key": name.upper().encode(), "vector": ARRAYS[name][0]} for name in "fab"]
    records = gpuload.Records(write_lmdb(tmp_path / "a.lmdb", rows), names=["key", "vector"])
    (tmp_path / "split.txt").write_text("B.wav\r\nC.wav\r\n")
    parts = {"audio": Sequences(root / "fbank"), "stored": records, "own": [{"n": 1}, {"n": 2}]}
    ids = {"audio": str.upper, "stored": "key", "own": ["C", "B"]}
    batch = batch_of(Joined(parts, ids=ids, only=tmp_path / "split.txt", missing="mask"))
    assert batch["audio_length"].tolist() == [20, 9] and batch["n"].tolist() == [2, 1]
    assert_array_equal(batch["vector"], [ARRAYS["b"][0], np.zeros(3)])
    assert batch["stored_present"].tolist() == [True, False] and "key" not in batch


def test_bad_arguments(root):
    audio, clips = Sequences(root / "fbank", bucket=True), gpuload.Clips(root / "videos")
    for parts, options, message in [
        ({"a": audio, "b": Targets({"x": 1})}, {"missing": "mask"}, "no id in common"),
        ({"a": audio, "b": audio}, {}, "only one part .* bucket=True"),
        ({"a": clips, "index": clips}, {}, "a field 'index' already"),
        ({"a": clips, "rgb": audio}, {}, "a field 'rgb' already"),
        ({"a": audio, "b": [{}]}, {}, "'b' has no ids"),
        ({"a": audio}, {"ids": {"a": ["x"]}}, "6 samples but 1 ids"),
        ({"a": audio}, {"ids": {"a": lambda _: "x"}}, "'x' comes twice.*a.npy and .*b.npy"),
        ({"a": audio}, {"ids": {"b": []}}, "each key of ids"),
        ({"a": audio}, {"only": ["x"], "missing": "drop"}, "no sample is left"),
        ({"a": audio}, {"missing": "warn"}, "missing must be one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            Joined(parts, **options)
    with pytest.raises(TypeError, match="the part 'a' must be a source"):
        Joined({"a": "fbank"})


def test_a_clip_is_transformed_as_on_its_own_and_a_flip_swaps_the_joined_label(root):
    clips = gpuload.Clips(root / "videos", modalities=("rgb", "flow"), flow_stack=1)
    source = Joined({"label": Targets(dict.fromkeys("ab", 7)), "video": clips}, missing="mask")
    transforms = [T.RandomResizedCrop(8), T.RandomHorizontalFlip(1, swap_labels={7: 9, 9: 7})]
    alone, present, absent = (
        load_sample(part, index, transforms)
        for part, index in ((clips, 0), (source, 0), (source, 1))
    )
    for name in ("rgb", "flow", "box", "frames"):
        assert_array_equal(present[name], alone[name])
    assert (alone["label"], present["label"]) == (0, 9)
    assert {n: v.shape for n, v in absent.items()} == {n: v.shape for n, v in present.items()}
    assert not absent["video_present"] and not absent["rgb"].any()
    assert_allclose(absent["flow"], 0, atol=0.004)


def test_a_masked_list_of_clips_is_empty():
    clip = gpuload.Clip(np.ones((2, 4, 6, 3), np.uint8), frames=gpuload.Dense(2))
    parts = {"v": gpuload.Samples([{"videos": [clip]}]), "y": Targets({"a": 1, "b": 2})}
    [batch] = load(Joined(parts, ids={"v": ["a"]}, missing="mask"), batch_size=2)
    assert [[each.shape for each in row] for row in batch["videos"]] == [[(3, 2, 4, 6)], []]


def test_a_listed_clip_that_is_not_there_is_missing(root, tmp_path):
    (tmp_path / "list.txt").write_text("class0/a 0\nclass0/b 0\nclass0/c 1\n")
    with pytest.warns(gpuload.LoaderWarning):
        clips = gpuload.Clips(root / "videos", annotations=tmp_path / "list.txt")
    assert Joined({"video": clips, "y": scores("abc")}, missing="drop").missing["video"] == ["b"]


def everything(root):
    parts = {
        "video": gpuload.Clips(root / "videos", frames=[0, 2]),
        "audio": Sequences(root / "fbank", bucket=True, sort=True),
        "text": Transcripts(root / "words.ctm"),
        "label": scores(),
    }
    return pickle.loads(pickle.dumps(Joined(parts, missing="mask")))


def assert_belong_together(batch, source):
    names = [source.ids[index] for index in batch["index"]]
    assert names == sorted(names, key=LENGTHS.get, reverse=True)
    assert_array_equal(batch["audio"], padded([ARRAYS[name] for name in names]), strict=True)
    assert batch["label"].tolist() == [SCORES[name] for name in names]
    assert batch["text_length"].tolist() == [(NAMES.index(n) + 1) * (n != "c") for n in names]
    assert batch["video_present"].tolist() == [name != "b" for name in names]
    greys = [GREYS[name] / 255 * (name != "b") for name in names]
    assert_allclose(batch["rgb"].mean(axis=(1, 2, 3, 4)), greys, atol=0.01)


def test_two_ranks_and_a_resume(root):
    source = everything(root)
    options = {"transforms": [T.RandomResizedCrop(8)], "batch_size": 2, "shuffle": True}
    with make_loader(source, rank=0, world_size=2, cache="1MB", **options) as loader:
        first = [(on_host(batch), loader.state_dict()) for batch in loader]
        loader.load_state_dict(first[0][1])
        assert_same([on_host(batch) for batch in loader], [first[1][0]])
    batches = [batch for batch, _ in first] + load(source, rank=1, world_size=2, **options)
    assert sorted(index for batch in batches for index in batch["index"]) == list(range(6))
    for batch in batches:
        assert_belong_together(batch, source)


def test_a_bad_part_is_named_and_skipped_on_cuda(root, tmp_path):
    source = everything(shutil.copytree(root, tmp_path / "copy"))
    (tmp_path / "copy" / "fbank" / "e.npy").write_bytes(b"damaged")
    options = {"transforms": [T.Resize((8, 8))], "batch_size": 3, "max_skipped": 1.0}
    with pytest.warns(gpuload.LoaderWarning, match=r"part 'audio' \(.*e.npy\): it is not a .npy"):
        batches = load(source, on_error="skip", device="cuda", **options)
    served = [source.ids[index] for batch in batches for index in batch["index"][batch["valid"]]]
    assert sorted(served) == list("abcdf")
    for batch in batches:
        assert_belong_together(batch, source)
