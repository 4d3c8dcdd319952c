"""What a new user gives to `Clips` by mistake, and what they are told."""

from pathlib import Path

import pytest

import gpuload


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("img_00001.jpg", "one image; give the folder"),
        ("speech.wav", "read it with AudioWindows"),
        ("train.tfrecord", "read it with Records"),
        ("index.gpuload", "give the pack's folder"),
        ("0000-00000.shard", "give the pack's folder"),
        ("UCF101.rar", "an archive; extract it"),
    ],
)
def test_a_file_that_is_no_clip(tmp_path, name, message):
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match=message):
        gpuload.Clips(tmp_path / name)


def test_a_folder_of_archives(tmp_path):
    (tmp_path / "brush_hair.rar").touch()
    with pytest.raises(ValueError, match=r"no clips were found.*extract brush_hair\.rar first"):
        gpuload.Clips(tmp_path)


@pytest.mark.parametrize(
    ("source", "message"), [("v/*.mp4", "glob"), (Path("s3://v"), "URL as a str")]
)
def test_a_pattern_or_a_mangled_url(source, message):
    with pytest.raises(FileNotFoundError, match=message):
        gpuload.Clips(source)


def test_a_list_of_paths_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.mp4").touch()
    assert list(gpuload.Clips(["~/a.mp4"]).paths) == [str(tmp_path / "a.mp4")]


@pytest.mark.parametrize(
    "entry", [bytes(10**5), (bytes(10**5), 3), {"bytes": bytes(10**5)}], ids=type
)
def test_a_video_itself_in_the_place_of_its_path(entry):
    with pytest.raises(TypeError, match="holds paths") as caught:
        gpuload.Clips([entry])
    assert len(str(caught.value)) < 200


def test_a_folder_of_files_with_an_unknown_suffix(tmp_path):
    (tmp_path / "a.bin").touch()
    with pytest.raises(ValueError, match=r"if its \.bin files are videos, give a list"):
        gpuload.Clips(tmp_path)
