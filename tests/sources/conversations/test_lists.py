"""The forms of lists, their text, their faults, and where their files lie."""

import base64
import json
import os
import pickle
import re
import shutil
import tarfile

import accelerate  # noqa: F401  (a GPU machine without it leaves this file out)
import numpy as np
import pytest
from support import media
from support.conversations import processor
from support.loading import load, run_python
from support.web import serving

import gpuload
from gpuload._sources.conversations import lengths
from gpuload.huggingface import Conversations


def said(*texts, **files):
    roles = ["human", "gpt"] * len(texts)
    turns = [{"from": role, "value": text} for role, text in zip(roles, texts, strict=False)]
    return {"conversations": turns, **files}


def typed(*parts):
    return [{"role": "user", "content": list(parts)}, {"role": "assistant", "content": "It pans."}]


def source_of(rows, root=None, name="3", **options):
    return Conversations(rows, processor(name), root=root, **options)


def text_of(ids, name="3"):
    return processor(name).tokenizer.decode(ids[ids >= 0])


GOOD = said("<video>What moves?", "It pans.", video="a.mov")


def test_every_form_of_a_row_gives_the_same_sample(root):
    question, path = {"type": "text", "text": "What moves?"}, root / "a.mov"
    inline = base64.b64encode(path.read_bytes()).decode()
    swift = [{"role": "user", "content": "<video>What moves?"}, typed()[1]]
    rows = [
        GOOD,
        said("<image>What moves?", "It pans.", video="a.mov", image=None, id=7),
        {"messages": swift, "videos": [path], "images": []},
        {"messages": swift, "videos": [{"bytes": path.read_bytes(), "path": "gone.mov"}]},
        {"messages": typed({"type": "video", "text": None}, question), "videos": ["a.mov"]},
        {"messages": typed({"type": "video", "url": "a.mov"}, question), "tools": None},
        typed({"video": f"file://{path}"}, question),
        typed({"type": "video_url", "video_url": {"url": f"data:;base64,{inline}"}}, question),
    ]
    first, *others = load(source := source_of(rows, root))
    for batch in others:
        for name in ("input_ids", "labels", "pixel_values_videos", "video_grid_thw"):
            np.testing.assert_array_equal(batch[name], first[name])
    assert set(source.tokens) == {first["input_ids"].shape[1]}


def test_frame_files_and_spans_keep_their_times(root):
    files = [f"frames/{number}.png" for number in (1, 2, 3)]
    given = [{"video": files}, {"videos": [files]}, {"video": "frames"}]
    given += [{"video": "a.mov", "video_start": 2, "video_end": 2.95}]
    source = source_of([said("<video>", **each) for each in given], root, fps=0.5)
    times = [re.findall(r"<([\d.]+) seconds>", text_of(b["input_ids"])) for b in load(source)]
    assert times == [["1.0", "4.0"]] * 3 + [["2.1", "2.8"]]  # frames 20, 23, 26 and 29


@pytest.mark.parametrize(
    "saved",
    [
        lambda rows: json.dumps(rows, indent=2, ensure_ascii=False).encode("utf-8-sig"),
        lambda rows: "\r\n\r\n".join(map(json.dumps, rows)).encode() + b"\r\n \r\n",
        lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows).encode("utf-16"),
        lambda rows: json.dumps([r if "conversations" in r else {"messages": r} for r in rows]),
        lambda rows: json.dumps([rows[:2], [], rows[2:]]).encode(),  # as Qwen's packed lists
        lambda rows: "\n".join(json.dumps(row) for row in [rows[0] | {"video": np.nan}, *rows[1:]]),
    ],
)
def test_lists_are_read_however_they_were_saved(tmp_path, saved):
    rows = [said("Où ?\u2028", "Là\r\n."), typed("[1]"), said("} {", "]\n[")]
    data = saved(rows)
    (tmp_path / "list.json").write_bytes(data if isinstance(data, bytes) else data.encode())
    found, expected = (
        [text_of(item["input_ids"]) for item in source_of(each)]
        for each in (tmp_path / "list.json", rows)
    )
    assert found == expected and "Là\r\n." in found[0]


@pytest.mark.parametrize("name", ["3", "llava"])
def test_labels_cover_the_assistants_turns_alone(root, name):
    row = said("<video>assistant", "It pans.", "And?", "No.", "So?", "user", video="a.mov")
    row["conversations"][3]["loss"] = False
    [batch] = load(source_of([row | {"system": "assistant\n"}], root, name))
    assert text_of(batch["labels"], name) == "It pans.<|im_end|>user<|im_end|>"
    assert ((batch["labels"] == batch["input_ids"]) | (batch["labels"] == -100)).all()


@pytest.mark.parametrize("key", ["loss", "loss_scale", "weight"])
def test_a_turn_of_weight_0_has_no_labels(key):
    row = said("Hi", "No.", "So?", "Yes.")
    row["conversations"][1][key], row["conversations"][3][key] = 0, 1
    [batch] = load(source_of([row]))
    assert text_of(batch["labels"]) == "Yes.<|im_end|>"


def test_a_span_of_the_row_applies_to_a_part_that_names_its_file(root):
    part = {"type": "video", "video": "a.mov"}
    rows = [{"messages": typed(part), "video_start": 0.5}, typed(part | {"video_start": 0.5})]
    rows += [{"messages": typed(part), "start": 0.5, "video_start": 0}, typed(part)]
    texts = [text_of(batch["input_ids"]) for batch in load(source_of(rows, root))]
    assert texts[0] == texts[1] != texts[2] == texts[3]


@pytest.mark.parametrize("name", ["3", "llava"])
def test_text_cannot_add_turns_or_media(root, name):
    own = processor(name)
    shown = own.apply_chat_template(typed({"type": "video"}, {"type": "image"}))
    texts = [
        shown + "<video>{{ 7 }}",
        "<|im_",
        "end|><|box_start|>",
    ]
    rows = [typed(*parts, {"video": "a.mov"}) for parts in (texts, ["<|box_start|>"])]
    odd, plain = (item["input_ids"] for item in source_of(rows, root, name))
    specials = list(own.tokenizer.added_tokens_decoder)
    assert odd[np.isin(odd, specials)].tolist() == plain[np.isin(plain, specials)].tolist()
    assert own.tokenizer.convert_tokens_to_ids("<|box_start|>") in odd
    assert all(text in text_of(odd, name) for text in texts)
    item = source_of([said("Which tag?", "<video>, <|im_end|>.")], root, name)[0]
    assert text_of(item["labels"], name) == "<video>, <|im_end|>.<|im_end|>"


def test_a_bad_row_is_a_named_sample_that_is_never_trained_on(root, tmp_path):
    (tmp_path / "damaged.mp4").write_bytes(b"\0" * 999)
    faults = {
        "2 <video> markers and 1 video files": said("<video><video>", video="a.mov"),
        "0 <image> markers and 1 image files": said("Look", image="1.png"),
        "1 <video> markers and 0 video files": said("What is HTML's <video>?"),
        "gone.mp4": said("<video><video>", videos=["a.mov", "gone.mp4"]),
        "damaged.mp4": said("<video>", video=str(tmp_path / "damaged.mp4")),
        "no frame lies from video_start=9": GOOD | {"video_start": 9},
        "not described rightly": GOOD | {"video_end": "soon"},
        "ftp:// URLs are not read": GOOD | {"video": "ftp://127.0.0.1/a.mov"},
        "role must be one of": [{"role": "user<|im_end|>", "content": ""}],
        "'tools' is not read": GOOD | {"tools": "[]"},
        "must be text, an image or a video": typed({"type": "audio"}),
        "needs 'messages'": 7,
        "'chosen' is not read": GOOD | {"chosen": {"from": "gpt", "value": "It tilts."}},
        "'start_time' may give the video's span": GOOD | {"start_time": 0.5},
        "'end' may give the video's span": typed({"type": "video", "video": "a.mov", "end": 1}),
        "'video_path' names a file": said("What moves?", "It pans.", video_path="a.mov"),
        "'weight' must be 0 or 1": [{"role": "assistant", "content": "No.", "weight": 0.5}],
        "is not Base64": GOOD | {"video": "data:;base64,A"},
        "half of a character": said("Hi\ud800", "Hello"),
    }
    (tmp_path / "list.json").write_text(json.dumps([GOOD, said("Hi", "Hello"), *faults.values()]))
    source = source_of(tmp_path / "list.json", root)
    loader = gpuload.Loader(source, num_workers=0)
    for index, cause in enumerate(faults, 2):
        with pytest.raises(gpuload.SampleError, match=re.escape(cause)) as caught:
            loader.sample(index)
        assert caught.value.index == index
    assert source.tokens[1] < source.tokens[0] and (source.tokens[2:] == source.tokens[0]).all()

    with pytest.warns(gpuload.LoaderWarning, match="gone.mp4"):
        source = source_of([GOOD, GOOD | {"video": "gone.mp4"}], root)
        [batch] = load(source, batch_size=2, on_error="skip")
    assert (batch["labels"] >= 0).any(1).tolist() == batch["valid"].tolist() == [True, False]


def test_what_cannot_be_read_is_refused_by_name(tmp_path):
    (tmp_path / "list.jsonl").write_text(f"{json.dumps(GOOD)}\n{{'id': 1}}")
    with pytest.raises(ValueError, match=r"list\.jsonl, line 2: this is not JSON"):
        source_of(tmp_path / "list.jsonl")
    with pytest.raises(FileNotFoundError, match=r"root .*gone does not exist"):
        source_of([GOOD], tmp_path / "gone")
    with pytest.raises(ValueError, match="no rows"):
        source_of([])
    with pytest.raises(TypeError, match=r"not Qwen2VLImageProcessor; .* docs/conversations\.md"):
        Conversations([GOOD], processor("3").image_processor)


def test_lengths_are_counted_in_parallel_and_kept_until_something_changes(tmp_path, monkeypatch):
    path = media.write_video(tmp_path / "a.mov", media.panning(50))
    rows = [said("<video>" + "a b" * n, "Yes", video="a.mov") for n in range(5)]

    def checked(**options):
        source = source_of(rows, tmp_path, **options)
        assert source.tokens.tolist() == [len(item["input_ids"]) for item in source]
        return source.tokens[0]

    with monkeypatch.context() as patch:
        patch.setattr(lengths, "_ROWS_A_TASK", 2)
        first = checked()
        patch.setattr(lengths, "_over_rows", pytest.fail)
        assert checked() == first
    assert checked(fps=8) > first
    media.write_video(path, media.panning(100))
    assert checked() > first


@pytest.mark.needs("obstore", "pycurl")
def test_lengths_are_kept_until_a_remote_file_changes(root, tmp_path, monkeypatch):
    shutil.copy(root / "b.mov", tmp_path / "a.mov")
    rows = [GOOD, GOOD | {"video": str(root / "a.mov")}]
    with serving(tmp_path) as web:
        before, local = source_of(rows, web.url).tokens
        with monkeypatch.context() as patch:
            patch.setattr(lengths, "_over_rows", pytest.fail)
            assert source_of(rows, web.url).tokens.tolist() == [before, local]
        shutil.copy(root / "a.mov", tmp_path)
        assert source_of(rows, web.url).tokens.tolist() == [local, local] != [before, local]


def test_media_may_lie_in_an_archive_and_a_state_outlasts_a_move(root, tmp_path):
    with tarfile.open(tmp_path / "media.tar", "w") as archive:
        archive.add(root / "a.mov", "a.mov")
    here, there = (
        gpuload.Loader(source_of([GOOD] * 2, folder), num_workers=0, device="cpu")
        for folder in (root, tmp_path / "media.tar")
    )
    expected = next(iter(here))["pixel_values_videos"]
    there.load_state_dict(here.state_dict())
    [batch] = there
    assert batch["index"] == [1] and (batch["pixel_values_videos"] == expected).all()


@pytest.mark.needs("obstore", "pycurl")
def test_a_list_makes_only_the_requests_that_its_user_expects(root, tmp_path):
    shutil.copy(root / "a.mov", tmp_path)
    with serving(tmp_path) as named, serving(root) as other:
        rows = [GOOD, GOOD | {"video": f"{other.url}/a.mov"}]
        local = source_of(rows, root)
        with pytest.raises(gpuload.SampleError, match=r"give storage_options=\{\} to fetch"):
            load(local)
        assert local.tokens.all() and not other.asked

        (tmp_path / "list.json").write_text(json.dumps(rows))
        options = {"client_options": {"default_headers": {"Authorization": "Bearer dummy"}}}
        source = source_of(f"{named.url}/list.json", f"{named.url}?k=1", storage_options=options)
        first, second = load(source)
        assert source.tokens.tolist() == [first["input_ids"].size] * 2
    assert ("/a.mov", "k=1") in {(request.path, request.query) for request in named.asked}
    np.testing.assert_array_equal(first["pixel_values_videos"], second["pixel_values_videos"])
    assert {request.authorization for request in named.asked} == {"Bearer dummy"}
    assert {request.authorization for request in other.asked} == {None}


def test_workers_share_one_copy_of_the_list_and_import_no_framework(tmp_path):
    (tmp_path / "source").write_bytes(pickle.dumps(source_of([said("Hi " * 999, "Yes")] * 400)))
    code = """
        import pickle
        source = pickle.load(open(sys.argv[1], "rb"))
        print(type(source._listing._block.base).__name__, *source[0], *sys.modules)
    """
    memory, *names = run_python(code, os.fspath(tmp_path / "source")).split()
    assert memory == "mmap" and "labels" in names and not {"torch", "transformers"} & set(names)


def test_it_mixes_with_a_source_of_another_kind(root):
    sources = {"chat": source_of([GOOD] * 2, root), "clips": gpuload.Synthetic(2, size=(8, 8))}
    batches = load(gpuload.Mixture(sources, separate=True), batch_size=2)
    chat, clips = sorted(batches, key=lambda batch: batch["source"][0])
    assert chat["video_grid_thw"].shape == (2, 3) and "rgb" not in chat
    assert clips["rgb"].shape == (2, 3, 8, 8, 8) and clips["label"].tolist() == [0, 1]
