"""Batches against those of the real processors and qwen-vl-utils, and in real models."""

import copy
import sys
from types import SimpleNamespace

import accelerate  # noqa: F401  (a GPU machine without it leaves this file out)
import av
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from qwen_vl_utils import vision_process
from support.conversations import model, processor
from support.loading import make_loader, to_numpy
from transformers.video_utils import VideoMetadata

import gpuload
from gpuload._sources.conversations.model import MediaFacts
from gpuload._sources.conversations.rows import Attachment
from gpuload.huggingface import Conversations, Trainer

QWEN = ["2", "2.5", "3"]


def turn(role, *parts):
    typed = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"role": role, "content": typed}


def rows_in(root, **settings):
    def shown(kind, name):
        return {"type": kind, kind: str(root / name)} | settings

    a, b = shown("video", "a.mov"), shown("video", "b.mov")
    wide, tall = shown("image", "1.png"), shown("image", "2.png")
    answer = turn("assistant", "It pans.")
    return [
        [turn("user", "Look:", a, "What moves?"), answer],
        [turn("system", "Sé breve."), turn("user", "2 < 3?"), turn("assistant", "\nYes")],
        [turn("user", b, tall, a), answer, turn("user", wide, "And?"), turn("assistant", "No.")],
        [turn("user", wide, "What moves?"), answer],
    ]


class Decoder:
    """What qwen-vl-utils uses of torchcodec, by a plain decode of the whole file."""

    def __init__(self, path, **_):
        with av.open(path) as container:
            rate = float(container.streams.video[0].average_rate)
            frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        self.frames = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)
        self.metadata = SimpleNamespace(average_fps=rate, num_frames=len(frames))

    def get_frames_at(self, indices):
        return SimpleNamespace(data=self.frames[indices])


def by_transformers(own, rows, **sampling):
    parts = [[part for each in row for part in each["content"]] for row in rows]
    videos = [Decoder(part["video"]) for row in parts for part in row if "video" in part]
    return own(
        text=own.apply_chat_template(rows),
        images=[[Image.open(part["image"]) for part in row if "image" in part] for row in parts],
        videos=[video.frames for video in videos],
        video_metadata=[VideoMetadata(len(v.frames), v.metadata.average_fps) for v in videos],
        do_sample_frames=True,
        padding=True,
        return_tensors="pt",
        **sampling,
    )


@pytest.fixture
def by_utils(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchcodec.decoders", SimpleNamespace(VideoDecoder=Decoder))
    monkeypatch.setattr(vision_process, "get_video_reader_backend", lambda: "torchcodec")

    def inputs(own, rows):
        images, videos = vision_process.process_vision_info(
            rows, return_video_metadata=True, image_patch_size=own.image_processor.patch_size
        )
        return own(
            text=own.apply_chat_template(rows),
            images=images,
            videos=[video for video, _ in videos],
            video_metadata=[metadata for _, metadata in videos],
            do_sample_frames=False,
            do_resize=False,
            padding=True,
            return_tensors="pt",
        )

    return inputs


def whole_batch(source):
    options = {"batch_size": len(source), "num_workers": 0, "framework": "torch", "device": "cpu"}
    [batch] = gpuload.Loader(source, **options)
    return batch


def assert_alike(source, expected, std=0.26):
    batch = whole_batch(source)
    for name, theirs in expected.items():
        if name.startswith("pixel_values"):
            assert batch[name].shape == theirs.shape
            levels = (batch[name] - theirs).abs() * 255 * std
            assert levels.max() < 1.5, (name, levels.mean())
        elif name != "video_metadata":
            torch.testing.assert_close(batch[name], theirs, rtol=0, atol=0)
    assert source.tokens.tolist() == expected["attention_mask"].sum(1).tolist()


@pytest.mark.parametrize("capped", [False, True])
@pytest.mark.parametrize("name", QWEN)
def test_a_batch_is_what_the_processor_gives(root, name, capped):
    own, rows = processor(name, capped), rows_in(root)
    assert_alike(Conversations(rows, own), by_transformers(own, rows, fps=2))


@pytest.mark.parametrize("name", QWEN)
def test_a_batch_is_what_qwen_vl_utils_gives(root, name, by_utils):
    own, rows = processor(name), rows_in(root, min_pixels=4000, max_pixels=9000)
    a, b = ({"type": "video", "video": str(root / file)} for file in ("a.mov", "b.mov"))
    spanned = a | {"video_start": 0.55, "video_end": 3, "fps": 3, "min_pixels": 1000}
    sized = b | {"nframes": 5, "resized_height": 100, "resized_width": 60}
    files = [str(root / f"frames/{number}.png") for number in (1, 2, 3)]
    listed = a | {"video": files, "sample_fps": 0.5, "resized_height": 448, "resized_width": 448}
    rows += [[turn("user", part)] for part in (spanned, sized, listed, b | {"max_frames": 2})]
    assert_alike(Conversations(rows, own, rule="qwen-vl-utils"), by_utils(own, rows))


def test_llava_onevision_gets_stacked_frames_and_tiles(root):
    own, rows = processor("llava"), rows_in(root)
    expected = by_transformers(own, rows, num_frames=5)
    # The model takes the tiles without the zeros that make up for an image with fewer.
    tiles = expected["pixel_values"].flatten(0, 1)
    expected["pixel_values"] = tiles[tiles.flatten(1).any(1)]
    assert_alike(Conversations(rows, own, num_frames=5), expected)
    with pytest.raises(gpuload.SampleError, match=r"\[5, 7\] frames; give .* num_frames="):
        whole_batch(Conversations([rows[0], [turn("user", rows[2][0]["content"][0])]], own))


@pytest.mark.parametrize("name", QWEN)
def test_frames_and_sizes_follow_both_rules_for_any_video(name, monkeypatch):
    """Files of all these lengths and sizes would take too long to write."""
    own, rng = copy.copy(processor(name)), np.random.default_rng(0)
    theirs = own.video_processor = type(own.video_processor)(cap_pixels_per_frame=False)
    ours, by_utils = (
        Conversations([{}], own, rule=rule)._model for rule in ("transformers", "qwen-vl-utils")
    )
    for _ in range(300):
        count, height, width = (
            np.exp(rng.uniform([1, 2.5, 2.5], [10, 7.5, 7.5])).astype(int).tolist()
        )
        facts = MediaFacts(count, float(rng.choice([24, 25, 30000 / 1001, 7.3])), height, width)
        shown = ours.video(Attachment("video", ""), facts)
        frames = theirs.sample_frames(VideoMetadata(count, facts.fps), fps=2).tolist()
        assert shown.frames == [frame for frame in frames if frame < count]
        patches = theirs.get_num_of_video_patches(len(shown.frames), height, width)
        assert np.prod(shown.note.grid) == patches, facts
        n = vision_process.smart_nframes({}, count, facts.fps)
        assert len(by_utils.video(Attachment("video", ""), facts).frames) == n


@pytest.mark.parametrize("name", [*QWEN, "llava"])
def test_a_pack_has_the_loss_of_its_samples_one_by_one(root, name):
    rows, network = rows_in(root), model(name).eval()
    options = {"num_frames": 6, "tokens_per_second": 3}
    pack = whole_batch(source := Conversations(rows, processor(name), packed=True, **options))
    alone = [whole_batch(Conversations([row], processor(name), **options)) for row in rows]
    assert "pixel_values" not in alone[0] and "pixel_values_videos" not in alone[1]
    assert pack["boundaries"].tolist() == [0, *np.cumsum(source.tokens)]
    with torch.no_grad():
        together, apart = network(**pack), [network(**batch) for batch in alone]
    logits = torch.cat([output.logits for output in apart], 1)
    torch.testing.assert_close(together.logits, logits, atol=1e-3, rtol=0)
    counts = [int((batch["labels"] != -100).sum()) for batch in alone]
    loss = np.average([output.loss for output in apart], weights=counts)
    assert together.loss.item() == pytest.approx(loss, rel=1e-5)


def test_packing_asks_for_what_only_the_models_configuration_says(tmp_path):
    with pytest.raises(ValueError, match="give tokens_per_second="):
        Conversations([{}], processor("2.5"), packed=True)
    own = copy.deepcopy(processor("2.5"))
    own.tokenizer.name_or_path = str(tmp_path)
    model("2.5").config.save_pretrained(tmp_path)
    assert Conversations([{}], own, packed=True)._model.tokens_per_second == 3
    transformers.Qwen3_5Config().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="linear attention"):
        Conversations([{}], own, packed=True)


@pytest.mark.parametrize("name", ["3", "llava"])
def test_workers_give_the_same_batches_on_every_device(root, name, device):
    source = Conversations(rows_in(root), processor(name), num_frames=4, packed=True)
    options = {"batch_sampler": gpuload.TokenBudget(source.tokens, int(source.tokens.max()) + 50)}
    with make_loader(source, device=device, **options) as loader:
        for step, batch in enumerate(loader):
            expected = loader.batch(step)
            assert batch.keys() == expected.keys() and batch.pop("use_cache") is False
            for key, value in batch.items():
                np.testing.assert_allclose(to_numpy(value), expected[key], atol=0.01)
    assert step > 0


@pytest.mark.parametrize("weights", [None, {"0": 1, "1": 3}])
def test_trainer_takes_a_mixture_of_packs_and_resumes_exactly(root, tmp_path, weights):
    rows = rows_in(root)
    sources = {n: Conversations(rows[n::2], processor("3"), fps=1 + n, packed=True) for n in (0, 1)}
    mixture = gpuload.Mixture({str(n): source for n, source in sources.items()}, weights)
    tokens = np.concatenate([source.tokens for source in sources.values()])
    budget = gpuload.TokenBudget(tokens, int(tokens.max()))

    def trained(checkpoint):
        options = {"num_workers": 0, "framework": "torch", "device": "cpu"}
        loader = gpuload.Loader(mixture, batch_sampler=budget, **options)
        quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "learning_rate": 0.01}
        args = transformers.TrainingArguments(tmp_path, max_steps=5, save_steps=3, **quiet)
        trainer = Trainer(model("3"), args, train_dataset=loader, eval_dataset=loader)
        before = trainer.evaluate()["eval_loss"]
        trainer.train(checkpoint)
        assert trainer.evaluate()["eval_loss"] < before
        return trainer.model.state_dict()

    whole = trained(None)
    torch.testing.assert_close(trained(str(tmp_path / "checkpoint-3")), whole, rtol=0, atol=0)
