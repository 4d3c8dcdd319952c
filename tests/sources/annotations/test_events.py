"""Lists whose cells hold actions with times, and lists of clips that are already cut."""

import csv
import io

import pytest

from gpuload import LoaderWarning

CHARADES = """id,subject,scene,script,objects,descriptions,actions,length
a,S1,Kitchen,"Someone stirs, then sits.",pan;chair,One;Two,c002 0.10 5.50;c000 4.00 9.90;c002 7 8,12
b,S2,Hall,Nothing happens.,,,,20.5
c,S2,Hall,Someone sits.,chair,Sits.,c001 3.00 1.00;c000 0.00 2.00,9.1
"""
ACTIONS = {"a": [("tea; hot", 0.5, 2), ("rake", 3, 4.5)], "b": [("rake", 1, 7.5)]}
EACH_ACTION = [
    ("a.mp4", "tea; hot", "0.5-2s"),
    ("a.mp4", "rake", "3-4.5s"),
    ("b.mp4", "rake", "1-7.5s"),
]


def segments(name):
    return [{"segment": times, "label": label} for label, *times in ACTIONS[name]]


def as_csv(rows):
    csv.writer(out := io.StringIO()).writerows(rows)
    return out.getvalue()


def activitynet(**more):
    videos = {name: ("training", segments(name)) for name in ACTIONS} | more
    database = {
        name: {"duration": 30.2, "subset": subset, "resolution": "640x360", "annotations": found}
        for name, (subset, found) in videos.items()
    }
    return {"version": "1.3", "taxonomy": [{"nodeName": "rake", "nodeId": 1}], "database": database}


def test_charades(clips_of, tmp_path):
    assert clips_of(CHARADES) == [
        ("a.mp4", {"c000", "c002"}),
        ("b.mp4", set()),
        ("c.mp4", {"c000", "c001"}),
    ]
    (tmp_path / "Charades_v1_classes.txt").write_text("c000 Sit\nc001 Rise\nc002 Stir\nc003 Eat\n")
    assert [row[1] for row in clips_of(CHARADES)] == [{"Sit", "Stir"}, set(), {"Sit", "Rise"}]
    with pytest.warns(LoaderWarning, match=r"line 3: .* left out \(2 in all\).* columns="):
        each = clips_of(CHARADES, columns={"label": "actions"})
    assert each == [
        ("a.mp4", "Stir", "0.1-5.5s"),
        ("a.mp4", "Sit", "4-9.9s"),
        ("a.mp4", "Stir", "7-8s"),
        ("c.mp4", "Sit", "0-2s"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        {"a": {"actions": [[3, 0.5, 2.0], [1, 3.0, 4.0]]}, "b": {"actions": [[1, 0.0, 1.0]]}},
        "id,actions\na,3 0.5 2.0;1 3.0 4.0\nb,1 0.0 1.0",
    ],
)
def test_numbered_actions(clips_of, content):
    assert clips_of(content) == [("a.mp4", {1, 3}), ("b.mp4", {1})]


@pytest.mark.parametrize(
    "content",
    [
        activitynet(),
        activitynet()["database"],
        {name: segments(name) for name in ACTIONS},
        [{"video": name, "events": actions} for name, actions in ACTIONS.items()],
        {
            name: [
                {"class": label, "start_sec": str(a), "end_sec": str(b)} for label, a, b in found
            ]
            for name, found in ACTIONS.items()
        },
        as_csv([("id", "annotations"), *((name, segments(name)) for name in ACTIONS)]),
    ],
    ids=["published", "bare", "by video", "triples", "other keys", "from pandas"],
)
def test_each_action_is_a_clip(clips_of, content):
    assert clips_of(content) == EACH_ACTION


def test_activitynet(clips_of):
    content, files = activitynet(c=("testing", [])), ["1-3/v_a.mp4", "1-2/v_b.mkv", "1-3/v_c.mp4"]
    assert clips_of(content, files, split="training")[1:] == [
        ("1-3/v_a.mp4", "rake", "3-4.5s"),
        ("1-2/v_b.mkv", "rake", "1-7.5s"),
    ]
    assert [row[0] for row in clips_of(content, files, split="testing")] == ["1-3/v_c.mp4"]
    whole = clips_of(content, files, split="training", columns={"labels": "annotations"})
    assert whole == [("1-3/v_a.mp4", {"tea; hot", "rake"}), ("1-2/v_b.mkv", {"rake"})]
    for name, expected in (("b", ("rake", "1-7.5s")), ("c", ())):
        alone = content | {"database": {name: content["database"][name]}}
        assert [row[1:] for row in clips_of(alone, files)] == [expected]


def test_frames_have_no_times(clips_of):
    with pytest.raises(ValueError, match=r"have none.* columns={'labels': 'annotations'}"):
        clips_of(activitynet(), ["a/", "b/"])


KINETICS = [("making tea", "Ab3dE_fGh1k", 10, 20), ("raking", "-x9-kLmN0pq", 417, 427)]


@pytest.mark.parametrize("stored", ["{0}/{1}_{2:06}_{3:06}.mp4", "{1}.mkv"])
@pytest.mark.parametrize(
    "content",
    [
        {
            name: {"annotations": {"label": label, "segment": times}, "duration": 10.0, "url": "x"}
            for label, name, *times in KINETICS
        },
        {name: {"annotations": {"label": label, "segment": t}} for label, name, *t in KINETICS},
        as_csv((*row, "val", 0) for row in KINETICS),
        as_csv(KINETICS).replace(",", ";"),
        as_csv((*row[1:], row[0]) for row in KINETICS),
    ],
    ids=["json", "no duration", "untitled", "four columns", "label last"],
)
def test_kinetics(clips_of, content, stored):
    files = [stored.format(*row) for row in KINETICS]
    assert clips_of(content, files) == [(files[0], "making tea"), (files[1], "raking")]


def test_cut_files_are_found_for_any_list_with_times(clips_of):
    files = ["p_000001_000004.mp4"]
    assert clips_of("id,start,end\np,1,4", files) == [(files[0],)]
    order = "label", "path", "start_time", "stop_time"
    assert clips_of("x p 1 4", files, columns=order) == [(files[0], "x")]


def test_a_list_is_taken_for_kinetics_only_if_it_fits_whole(clips_of):
    with pytest.raises(ValueError, match=r"no titles .* columns=\('label', 'path', 'start_time'"):
        clips_of("x,Ab3dE_fGh1k,10,95", ["Ab3dE_fGh1k.mp4"])
