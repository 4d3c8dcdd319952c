"""States that earlier releases saved. Each literal is what that release's own code gave."""

import zipfile

import pytest
from PIL import Image
from support.loading import make_loader

import gpuload

LISTS = {
    "captions.csv": "path,caption\nb.mp4,A dog runs\na.mp4,Two cats; one sleeps\nc.mp4,Rain\n",
    "splits.csv": "path,caption,split\nb.mp4,Sun,train\na.mp4,Fog,val\ngone.mp4,Ice,train\n"
    "c.mp4,Rain,train\n",
    "captions.txt": "a.mp4 A man cuts some bread\nb.mp4 Two children run along a beach\n",
    "charades.csv": "id,subject,scene,actions,length\na,S1,Hall,c002 0.10 5.50;c000 4.00 9.90,10\n"
    "b,S2,Hall,,8\nc,S1,Yard,c000 0.00 2.00,9\n",
    "plain.tsv": "path\tlabel\na.mp4\trun\nb.mp4\tjump\n",
}
ANIMATIONS = (
    *("classes/jump/one/01.webp", "classes/run/two/01.webp", "classes/run/video.mp4"),
    *("flat/one/01.webp", "flat/two/01.webp"),
    *("beside/jump/01.webp", "beside/jump/video.mp4"),
)


def write_data(root):
    (root / "videos").mkdir()
    for name in "abc":
        (root / "videos" / f"{name}.mp4").touch()
    for name, text in LISTS.items():
        (root / name).write_text(text)
    black, white = (Image.new("RGB", (8, 8), colour) for colour in ("black", "white"))
    for path in map(root.joinpath, ANIMATIONS):
        path.parent.mkdir(parents=True, exist_ok=True)
        black.save(path, "webp", save_all=path.suffix == ".webp", append_images=[white])


def listed(name, **options):
    return gpuload.Clips("videos", annotations=name, **options)


SOURCES = {
    "captions": lambda: listed("captions.csv"),
    "captions of a split": lambda: listed("splits.csv", split="train", missing="drop"),
    "untitled captions": lambda: listed("captions.txt", columns=("path", None)),
    "joined captions": lambda: gpuload.Joined(
        {"clip": listed("captions.csv"), "score": gpuload.Targets({"a": 1.0, "b": 2.0, "c": 3.0})}
    ),
    "Charades": lambda: listed("charades.csv"),
    "classes": lambda: listed("plain.tsv"),
    "animations in classes": lambda: gpuload.Clips("classes"),
    "animations": lambda: gpuload.Clips("flat"),
    "an animation beside a video": lambda: gpuload.Clips("beside"),
    "a clip for each action": lambda: listed("charades.csv", columns={"label": "actions"}),
}
# The `source` of each state, as commits 4715d03 and 59c3bfe saved it.
SAVED = {
    "captions": ("495b382812be79dd", "aebd817090e0b131"),
    "captions of a split": ("7aff0af7b6385230", "d3ccbb6ea3e5d5f2"),
    "untitled captions": ("4aa69e0c72bd8dc2", "fbb4b70b29c8a259"),
    "joined captions": ("88480ce46ef87a03", "efee3bb893733287"),
    "Charades": ("c2af96b43cda53fc", "dc097abf242ea4d4"),
    "classes": ("aa87453ccbe7c750", "aa87453ccbe7c750"),
    "animations in classes": ("2fbba16176ccb2e6", "1187b232468709dc"),
    "animations": ("00db5aa8ed0fcd56", "e10df4b4ee80c5bd"),
    "an animation beside a video": ("d87f8cd740a592fd", "a2817987b1e8d984"),
    "a clip for each action": ("c2af96b43cda53fc", "c73291a55305679e"),
}
OTHER_CLIPS_NOW = ("an animation beside a video", "a clip for each action")
STATE = {"version": 1, "seed": 5, "epoch": 2, "consumed": 0, "order": "shuffled"}

pytestmark = pytest.mark.filterwarnings("ignore::gpuload.LoaderWarning")


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    write_data(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", SOURCES)
def test_a_state_opens_wherever_the_clips_are_the_same(name):
    first, second = (STATE | {"source": source} for source in SAVED[name])
    loader = make_loader(SOURCES[name](), shuffle=True)
    if name in OTHER_CLIPS_NOW:
        with pytest.raises(gpuload.LoaderError, match=r"gpuload was upgraded.*set_epoch"):
            loader.load_state_dict(first)
    else:
        loader.load_state_dict(first)
        assert loader.state_dict() == second
    loader.set_epoch(0)
    loader.load_state_dict(second)
    assert loader.state_dict() == second


# The `source` of each state, as commit 59c3bfe saved it.
FOLDERS = {
    "a split that lacks a class": ("tree/val", None, "5f1b86d184686754"),
    "all splits": ("tree", "all", "472848f42dc3168a"),
    "archives of classes": ("part*.zip", None, "03877018540add1a"),
    "unmarked UTF-8": ("names.zip", None, "0c2faf755c4635fe"),
}


def write_folders(root):
    for name in ("train/jump", "train/run", "val/run"):
        (root / "tree" / name).mkdir(parents=True)
        (root / "tree" / name / "a.mp4").touch()
    for name in ("part0.zip", "part1.zip", "names.zip"):
        with zipfile.ZipFile(root / name, "w") as archive:
            for folder in ("zQQ", "a"):
                archive.writestr(f"{folder}/{name[:-4]}.mp4", b"")
    (root / name).write_bytes((root / name).read_bytes().replace(b"zQQ", "zé".encode()))


@pytest.mark.parametrize(("source", "split", "saved"), FOLDERS.values(), ids=FOLDERS)
def test_a_state_opens_though_folders_give_other_labels(tmp_path, source, split, saved):
    write_folders(tmp_path)
    loader = make_loader(gpuload.Clips(source, split=split), shuffle=True)
    loader.load_state_dict(STATE | {"source": saved})
    assert loader.state_dict()["source"] != saved


def test_captions_may_now_be_kept_but_their_clips_may_not_change(tmp_path):
    state = STATE | {"source": SAVED["captions"][0]}
    make_loader(listed("captions.csv", keep=["caption"]), shuffle=True).load_state_dict(state)
    (tmp_path / "captions.csv").write_text(LISTS["captions.csv"].replace("c.mp4", "a.mp4"))
    with pytest.raises(gpuload.LoaderError, match="another data set"):
        make_loader(listed("captions.csv"), shuffle=True).load_state_dict(state)
