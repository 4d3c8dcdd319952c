"""Finding clips and classes under a folder."""

import numpy as np
import pytest

import gpuload


def frames(folder, count=3, pattern="img_{:05}.jpg"):
    return [f"{folder}/{pattern.format(number)}" for number in range(count)]


def make(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir() if name.endswith("/") else (root / name).touch()


def found(root, names=(), **options):
    """Each clip's path under `root`, with its class."""
    make(root, names)
    clips = gpuload.Clips(root, **options)
    labels = [None] * len(clips) if clips.labels is None else clips.labels
    return [
        (path.removeprefix(f"{root}/"), None if label is None else clips.classes[label])
        for path, label in zip(clips.paths, labels, strict=True)
    ]


def test_class_folders_give_labels_in_sorted_order(tmp_path):
    names = ["b/2.MP4", "b/1.avi", "a b/x.mkv", *frames("a/clip"), "a/deep/er/y.webm"]
    assert found(tmp_path, names) == [
        *[("a/clip", "a"), ("a/deep/er/y.webm", "a"), ("a b/x.mkv", "a b")],
        *[("b/1.avi", "b"), ("b/2.MP4", "b")],
    ]
    assert gpuload.Clips(tmp_path).labels.tolist() == [0, 0, 1, 2, 2]


def test_clips_outside_class_folders_have_no_labels(tmp_path):
    assert found(tmp_path, ["1.mp4", *frames("2")]) == [("1.mp4", None), ("2", None)]


def test_one_clip_outside_the_classes_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"demo\.mp4 lies outside.*labels=False"):
        found(tmp_path, ["a/1.mp4", "b/1.mp4", "demo.mp4"])
    assert found(tmp_path, labels=False)[0] == ("a/1.mp4", None)


@pytest.mark.parametrize(
    ("train", "val"), [("train", "val"), ("data/Training", "data/valid"), ("k_train/a", "k_val/a")]
)
def test_splits_agree_on_the_numbers_of_classes(tmp_path, train, val):
    names = [f"{train}/{name}/1.mp4" for name in "bcd"] + [f"{val}/{name}/1.mp4" for name in "ad"]
    make(tmp_path, [*names, f"{train}/lists/all.txt"])
    for folder, labels in (train, [0, 1, 2]), (val, [3, 2]):
        clips = gpuload.Clips(tmp_path / folder)
        assert (clips.classes, clips.labels.tolist()) == (list("bcda"), labels)
    assert gpuload.Clips(tmp_path / val, classes=list("dxa")).labels.tolist() == [2, 0]
    with pytest.raises(ValueError, match="classes= lacks the class 'd'"):
        gpuload.Clips(tmp_path / val, classes=["a"])


@pytest.mark.parametrize("top", ["", "data/"])
def test_splits_are_no_classes(tmp_path, top):
    names = [f"{top}{name}/1.mp4" for name in ("test_set/b", "train/a", "train/b")]
    with pytest.raises(ValueError, match="several splits; give split= one of 'test_set', 'train'"):
        found(tmp_path, names)
    assert found(tmp_path, split="all") == list(zip(names, "bab", strict=True))
    assert found(tmp_path, labels=False) == [(name, None) for name in names]
    clips = gpuload.Clips(tmp_path, split="test")
    assert (clips.paths, clips.labels.tolist()) == ([f"{tmp_path}/{names[0]}"], [1])
    with pytest.raises(ValueError, match=r"x\.mp4 lies outside"):
        found(tmp_path, [f"{top}x.mp4"], split="all")
    assert len(found(tmp_path, labels=False)) == 4


def test_a_class_may_be_named_like_a_split(tmp_path):
    names = ["car/1.mp4", "crash_test/1.mp4", "train/1.mp4"]
    assert [label for _, label in found(tmp_path, names)] == ["car", "crash_test", "train"]
    with pytest.raises(ValueError, match="has no folders such as train and test"):
        found(tmp_path, split="train")


def test_pictures_with_captions_are_clips_when_those_are_kept(tmp_path):
    stills = ["mixed/garden.JPG", *frames("stills", 9)]
    names = ["mixed/a.mp4", "mixed/a.jpg", "mixed/cover.png", *stills, *frames("x/clip", 9)]
    captioned = ["mixed/a.mp4", *stills[:-1], *frames("x/clip", 9), "x/clip.jpg"]
    make(tmp_path, [*names, *(f"{name[:-4]}.txt" for name in captioned)])
    assert [name for name, _ in found(tmp_path, keep="txt")] == ["mixed/a.mp4", *stills, "x/clip"]
    assert [name for name, _ in found(tmp_path, labels=False)] == [
        "mixed/a.mp4",
        "stills",
        "x/clip",
    ]


def test_a_frame_folder_alone_is_one_clip(tmp_path):
    assert found(tmp_path, frames(".")) == [(str(tmp_path), None)]


def test_litter_is_passed_over(tmp_path):
    litter = ["README.md", "plot1.png", ".cache/0.mp4", "a/._1.mp4", "__MACOSX/a/1.mp4"]
    assert found(tmp_path, ["a/1.mp4", "lists/train.txt", *litter]) == [("a/1.mp4", "a")]
    assert gpuload.Clips(tmp_path).classes == ["a"]


def test_an_empty_class_keeps_its_number(tmp_path):
    make(tmp_path, ["a/1.mp4", "b/", "c/.DS_Store", "d/1.mp4"])
    assert gpuload.Clips(tmp_path).labels.tolist() == [0, 3]


@pytest.mark.parametrize("count", [12, 100])
@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_a_listing_changes_nothing(tmp_path, count, order):
    """Frames beside their source video are a clip; videos beside their thumbnails are not."""
    videos = sorted(frames("b", count, "v{}.mp4"))
    names = [*frames("a/clip", count), "a/clip/source.mp4", *frames("a/clip/thumbs")]
    names += [*videos, *frames("b", count, "v{}.jpg")]
    assert found(tmp_path, names[::order]) == [("a/clip", "a"), *[(v, "b") for v in videos]]


def test_a_frame_folder_may_be_named_like_a_video(tmp_path):
    assert found(tmp_path, frames("a/1.mp4")) == [("a/1.mp4", "a")]


def test_folders_named_like_flow_directions(tmp_path):
    letters = "stuvwxyz"
    names = [name for letter in letters for name in frames(letter)]
    assert found(tmp_path / "clips", names) == [(letter, None) for letter in letters]
    names = [*frames("u/1"), *frames("v/1")]
    assert found(tmp_path / "classes", names) == [("u/1", "u"), ("v/1", "v")]
    assert found(tmp_path / "classes", modalities=("flow",)) == [("u/1", None)]


def test_links_are_followed_but_not_round_in_circles(tmp_path):
    make(tmp_path, ["root/a/1.mp4", "elsewhere/2.mp4"])
    (tmp_path / "root/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/a/up").symlink_to(tmp_path / "root")
    (tmp_path / "root/a/knot").symlink_to("knot")
    assert found(tmp_path / "root") == [("a/1.mp4", "a"), ("b/2.mp4", "b")]


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a/notes.txt"], "no clips were found"), (["d/" * 70 + "1.mp4"], "limit of 64 nested")],
)
def test_refusals(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        found(tmp_path, names)


def test_a_folder_of_arrays_that_two_links_lead_to_counts_once(tmp_path):
    for name in ("a/1.npy", "a b/2.npy", ".hidden/3.npy"):
        (tmp_path / name).parent.mkdir()
        np.save(tmp_path / name, np.zeros((2, 2), np.float32))
    (tmp_path / "twin").symlink_to("a")
    (tmp_path / "a/up").symlink_to(tmp_path)
    (tmp_path / "a/knot").symlink_to("knot")
    assert list(gpuload.Sequences(tmp_path).ids) == ["2", "1"]
