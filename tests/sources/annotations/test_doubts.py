"""Lists that can be read in two ways: the reading, the warning, and the argument that ends it."""

import pytest

from gpuload import LoaderWarning


def labels(rows):
    return [row[1] for row in rows]


def labelled(*cells, title="label"):
    return [{"path": f"{name}.mp4", title: cell} for name, cell in zip("abc", cells, strict=False)]


@pytest.mark.parametrize(
    ("cells", "guess"),
    [
        (["stop; then turn", "stop; then go"], ["stop; then turn", "stop; then go"]),
        (["in | out", "other"], ["in | out", "other"]),
        (["in|out", "other"], [{"in", "out"}, {"other"}]),
    ],
)
def test_a_mark_within_a_name(clips_of, tmp_path, cells, guess):
    content = labelled(*cells)
    with pytest.warns(LoaderWarning, match="entry 1: .* columns={'label': 'label'}") as caught:
        assert labels(clips_of(content)) == guess
    assert caught[0].filename.endswith("conftest.py")
    assert labels(clips_of(content, columns={"label": "label"})) == cells
    assert len(labels(clips_of(content, columns={"labels": "label"}))[0]) == 2
    (tmp_path / "classes.txt").write_text("\n".join(cells))
    assert labels(clips_of(content)) == cells


def test_names_that_recombine_are_several_classes(clips_of):
    expected = [{"run", "jump"}, {"run"}]
    assert labels(clips_of(labelled("run;jump", "run"), columns={"label": "label"})) == expected
    assert labels(clips_of(labelled("run; jump", "run"), classes=["run", "jump"])) == expected
    with pytest.warns(LoaderWarning, match=r"several classes; .* columns=\('path', 'labels'\)"):
        assert labels(clips_of("a.mp4,run; jump\nb.mp4,run")) == expected
    for cell in ("['run' 'jump']", "('run', 'jump')", "{'jump', 'run'}"):
        assert labels(clips_of(labelled(cell, "run"))) == expected


@pytest.mark.parametrize(
    "cell",
    [{"verb": "cut"}, [["x", "y"]], "[run, jump]", "run 0 10", "run:0.5-2", "0.5 2 run", "run:0.9"],
    ids=str,
)
def test_structure_is_never_silently_a_class(clips_of, cell):
    with pytest.warns(LoaderWarning, match="entry 2: .* seems to hold more.* columns="):
        clips_of(labelled("walk", cell))


def test_names_with_numbers_and_brackets_are_classes(clips_of):
    for cells in (["formula 1", "3 point shot", "4x100 relay"], ["[something] falls", "x (2)"]):
        assert labels(clips_of(labelled(*cells))) == cells
    bins = ["speed 0.5 1.0", "speed 1.0 2.0"]
    assert labels(clips_of(labelled(*bins), classes=bins)) == bins


SENTENCES = ["A man cuts bread; a dog waits.", "Two children run along a beach"]


def test_free_text_is_no_label(clips_of):
    bare = [("a.mp4",), ("b.mp4",)]
    for title in ("caption", "Text", "short_description", "caption_en"):
        assert clips_of(labelled("a dog", "a cat", title=title)) == bare
    assert clips_of(labelled(SENTENCES, SENTENCES[:1], title="sentences")) == bare
    assert clips_of("path,caption,title\na.mp4,A dog runs,Dog\nb.mp4,A cat,Cat") == bare
    with pytest.raises(ValueError, match=r"columns={'label': 'source'}"):
        clips_of("path,caption,source\na.mp4,A dog runs,web")
    for content in (
        labelled(*SENTENCES, title="Beschreibung"),
        labelled("一个男人正在厨房里切面包", "两个孩子沿着海滩奔跑", title="说明"),
        labelled("a dog", "a dog", title="caption"),
        "a.mp4 {}\nb.mp4 {}".format(*SENTENCES),
    ):
        with pytest.warns(LoaderWarning, match="free text, so it gives no label.* columns="):
            assert clips_of(content) == bare


def test_text_is_a_label_when_something_says_so(clips_of):
    content = labelled(*SENTENCES, title="caption")
    assert labels(clips_of(content, columns={"label": "caption"})) == SENTENCES
    assert labels(clips_of(content, classes=SENTENCES)) == SENTENCES
    assert labels(clips_of(labelled("run", "sit", "run", title="text"))) == ["run", "sit", "run"]


@pytest.mark.parametrize("span", ["2,8", "2.0,8.0"])
def test_start_and_end_without_a_unit(clips_of, span):
    text = f"path,start,end\na,{span}\n"
    assert clips_of(text, ["x/a/"]) == [("x/a", "2-8")]
    with pytest.warns(LoaderWarning, match="line 2: .* as frames; give columns={'start_time'"):
        assert clips_of(text) == [("a.mp4", "2-8")]
    assert clips_of(text, columns={"start": "start", "stop": "end"}) == [("a.mp4", "2-8")]
    assert clips_of(text, columns={"start_time": "start"}) == [("a.mp4", "2-8s")]
    with pytest.warns(LoaderWarning, match="line 2: .* as seconds, as other rows have fractions"):
        assert clips_of(text + "b,1,2.5") == [("a.mp4", "2-8s"), ("b.mp4", "1-2.5s")]
    assert clips_of(text + "b,0:01,0:03") == [("a.mp4", "2-8s"), ("b.mp4", "1-3s")]
    assert clips_of("path;start;end\na;0,5;2") == [("a.mp4", "0.5-2s")]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("a.mp4 0\nb.mp4 1 5 10\nb.mp4 2 10", ("path", "label", "start", "stop")),
        ("a 0\nb 5 10 1\nb 10 - 2", ("path", "start", "stop", "label")),
        ("path label start_frame end_frame\na 0\nb 1 5 10\nb 2 10 NaN", None),
        ("a.mp4,0\nb.mp4,1,5,10\nb.mp4,2,10,None", ("path", "label", "start", "stop")),
    ],
)
def test_a_span_on_only_some_lines(clips_of, text, columns):
    expected = [("a.mp4", 0, "0-inf"), ("b.mp4", 1, "5-10"), ("b.mp4", 2, "10-inf")]
    assert clips_of(text, columns=columns) == expected


def test_some_spans_with_no_columns_given(clips_of):
    for line in ("b.mp4 1 0.5 2.5", "b.mp4 0.5 2.5 1"):
        assert clips_of(f"a.mp4 0\n{line}") == [("a.mp4", 0, "0-infs"), ("b.mp4", 1, "0.5-2.5s")]
    with pytest.warns(LoaderWarning, match=r"three labels; .*\('path', 'label', 'start', 'stop'"):
        assert labels(clips_of("a.mp4 0\nb.mp4 1 0 10")) == [{0}, {0, 1, 10}]
    order = "path", "label", "start", "stop"
    takes = clips_of("take 2 7\ntake 3 1 5 9", ["take 2/", "take 3/"], columns=order)
    assert takes == [("take 2", 7, "0-inf"), ("take 3", 1, "5-9")]


def test_quoted_paths_stay_paths(clips_of):
    files = ["x/take 1/", "x/take 2/", "x/b, c.mp4"]
    assert clips_of('"take 1"\n"take 2"', files) == [("x/take 1",), ("x/take 2",)]


def test_a_class_map_in_quoted_lines(clips_of, tmp_path):
    (tmp_path / "classes.txt").write_text('"1 walk"\n"2 run"\n')
    assert clips_of('"a.mp4 2"\n"b.mp4 1"') == [("a.mp4", "run"), ("b.mp4", "walk")]


def test_splits_in_any_case(clips_of):
    text = "path,label,split\na.mp4,0,val\nb.mp4,1,VAL\n"
    assert clips_of(text) == clips_of(text + "c.mp4,1,Train", split="Val")
    assert len(clips_of(text.replace("val", "val1").replace("VAL", "VAL1"), split="val")) == 2
    with pytest.raises(ValueError, match=r"one of 'Train', 'val'$"):
        clips_of(text + "c.mp4,1,Train")


def test_a_total_is_no_clip(clips_of):
    with pytest.warns(LoaderWarning, match="line 4: 'Total' is no clip"):
        assert clips_of("path,label\na.mp4,1\nb.mp4,2\nTotal,3") == [("a.mp4", 1), ("b.mp4", 2)]
