"""Lists that can be read in two ways are refused, and each suggestion gives one of the readings."""

import ast
import re

import pytest


def labels(rows):
    return [row[1] for row in rows]


def labelled(*cells, title="label"):
    return [{"path": f"{name}.mp4", title: cell} for name, cell in zip("abc", cells, strict=False)]


@pytest.fixture
def readings(clips_of):
    """Gives the last clip, less its path, under each `columns=` that the refusal suggests."""

    def readings(content, *files, **options):
        with pytest.raises(ValueError, match=r"list.txt, (line|entry) \d: .*; give ") as caught:
            clips_of(content, *files, **options)
        suggested = re.findall(r"columns=([({].*?[)}])(?= or |$)", str(caught.value))
        every = (options | {"columns": ast.literal_eval(columns)} for columns in suggested)
        return [clips_of(content, *files, **chosen)[-1][1:] for chosen in every]

    return readings


@pytest.mark.parametrize("cell", ["run;jump", "run; jump", "run|jump"])
def test_a_mark_within_a_name(clips_of, readings, tmp_path, cell):
    for content in (labelled("run", cell), f"a.mp4,run\nb.mp4,{cell}"):
        assert readings(content) == [(cell,), ({"run", "jump"},)]
        assert readings(content, classes=["run", "jump"]) == [({"run", "jump"},)]
    (tmp_path / "classes.txt").write_text(f"run\n{cell}")
    assert labels(clips_of(content)) == ["run", cell]


def test_lists_of_names_are_several_classes(clips_of):
    for cell in ("['run' 'jump']", "('run', 'jump')", "{'jump', 'run'}"):
        assert labels(clips_of(labelled(cell, "run"))) == [{"run", "jump"}, {"run"}]


@pytest.mark.parametrize(
    "cell", ['{"verb": "cut"}', "[run, jump]", "run 0 10", "run:0.5-2", "0.5 2 run", "run:0.9"]
)
def test_structure_is_a_class_only_if_that_is_said(readings, cell):
    assert readings(labelled("walk", cell)) == [(cell,)]


def test_names_with_numbers_and_brackets_are_classes(clips_of):
    for cells in (["formula 1", "3 point shot", "4x100 relay"], ["[something] falls", "x (2)"]):
        assert labels(clips_of(labelled(*cells))) == cells
    bins = ["speed 0.5 1.0", "speed 1.0 2.0"]
    assert labels(clips_of(labelled(*bins), classes=bins)) == bins


def test_a_spare_column_is_no_label(clips_of):
    for title in ("caption", "remarks", "mood", "resolution", "annotations", "value"):
        content = labelled("run", "sit", title=title)
        assert clips_of(content) == [("a.mp4",), ("b.mp4",)]
        assert labels(clips_of(content, columns={"label": title})) == ["run", "sit"]
    assert labels(clips_of(labelled("run", "sit", title="Action Label"))) == ["run", "sit"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.mp4 A man cuts some bread", [("A man cuts some bread",), ()]),
        ("Datei;Klasse\na.mp4;run", [("run",), ()]),
        ("path,verb_class,noun_class\na.mp4,1,2", [(1,), (2,), ()]),
        ("path,label\na,1 0 10", [({0, 1, 10},), ({0, 2},)]),
        ("a.mp4 1.0", [(1,), (1,)]),
        ("a.mp4,run,train", [("run",)]),
        ("a.mp4 run 0 10", [("run", "0-10s"), ("run", "0-10"), ("run 0 10",)]),
        ("a.mp4 0\nb.mp4 1 0.5 2.5", [(1, "0.5-2.5s")]),
        ("a.mp4 0\nb.mp4 1 0 10", [(1, "0-10s"), (1, "0-10"), ({0, 1, 10},)]),
        ("path,start,end\na,2,8", [("2-8s",), ("2-8",)]),
        ("path,clip_start,clip_end\na,2.0,8.0", [("2-8s",), ("2-8",)]),
        ("path,start_frame,duration\na,2,8", [("2-10",), ("2-inf",)]),
        ("path,start_frame,clip_len\na,2,8", [("2-8",), ("2-10",), ("2-inf",)]),
        ("path,clip_len,start_frame\na,8,2", [("2-8",), ("2-10",), ("2-inf",)]),
        ("path,goal_start,goal_end\na,0.5,2", [("0.5-2s",), ("0.5-2s",), ()]),
        ('path,timestamp\na,"[2, 8]"', [("2-8s",), ("2-8",), ()]),
        ("path,debut,end_time\na,1.5,3", [("1.5-3s",), ("0-3s",)]),
        ("path,clip_start_s,event_start_s\na,1,2", [("1-infs",), ("2-infs",), ()]),
        ("path,start,end,label\na,2,8,x;y", [
            ("x;y", "2-8s"), ("x;y", "2-8"), ({"x", "y"}, "2-8s"), ({"x", "y"}, "2-8"),
        ]),
        ("a,0902,0.077,0.151,0.283,0.811,80,1", []),  # AVA has no reading as a list of clips.
    ],
)  # fmt: skip
def test_each_suggestion_gives_a_reading(readings, text, expected):
    assert readings(text) == expected


@pytest.mark.parametrize(("line", "span"), [("a  0.5 2.0", "0.5-2s"), ("a 3 8", "3-8s")])
def test_two_numbers_after_a_video_may_be_its_span(readings, line, span):
    assert readings(line)[0] == (span,)


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        *((pair, "1.5,3") for pair in ("video_start,video_end", "begin_time,end_time", "from,to")),
        *((pair, "1.5,3") for pair in ("t0,t1", "onset,offset", "Start (s),Finish (s)", "in,out")),
        *((pair, "1.5,3") for pair in ("event_onset,event_offset", "Onset (s),Offset (s)")),
        *((pair, "1.5,3") for pair in ("mark_in,mark_out", "TC_IN,TC_OUT", "start1,end1")),
        ("start_frame_ms,end_frame_ms", "1500,3000"),
        ("start_frame_time,end_frame_time", "1.5,3"),
        ("start_time,duration_ms", "1.5,1500"),
        ("seek,duration", "1.5,1.5"),
        ("end_time,duration", "3,1.5"),
        ("starttime,ENDTIME", "0:01.5,0:03"),
        ("segmentStartMs,segmentEndMs", "1500,3000"),
        ("Starting time,outpoint", "1.5,3"),
        ("start_offset,end_offset", "1.5,3"),
        ("start_min,end_min", "0.025,0.05"),
        ("start_sec,duration_ms", "1.5,1500"),
    ],
)
def test_a_span_under_any_usual_titles(clips_of, titles, cells):
    assert clips_of(f"path,{titles}\na,{cells}") == [("a.mp4", "1.5-3s")]


@pytest.mark.parametrize(
    "titles",
    ["t1,t2", "tmin,tmax", "time_min,time_max", "s,e", "beg,fin", "Anfang,Ende", "start,offset"],
)
def test_titles_that_only_hint_at_a_span(readings, titles):
    assert readings(f"path,{titles}\na,1.5,3")[0] == ("1.5-3s",)


def test_two_spans_in_a_row_are_refused(clips_of):
    with pytest.raises(ValueError, match="could be any of 'start1', 'start2'"):
        clips_of("path,start1,end1,start2,end2\na,0.5,1,1.5,3")


@pytest.mark.parametrize("cell", [{"start": 1.5, "end": 3}, {"end": 3, "start": 1.5}])
def test_a_span_inside_an_object(readings, cell):
    assert readings([{"path": "a.mp4", "meta": cell}])[0] == ("1.5-3s",)


@pytest.mark.parametrize("title", ["end", "end_time", "duration"])
def test_a_column_with_no_unit_beside_one_in_milliseconds(clips_of, title):
    with pytest.raises(ValueError, match=f"'{title}' may be in seconds, or in the unit of"):
        clips_of(f"path,start_ms,{title}\na,500,1500")


def test_a_stop_and_the_length_of_the_whole_video(clips_of):
    assert clips_of("path,end_time,duration\na,3,10") == [("a.mp4", "0-3s")]


def test_a_frame_that_is_titled_last_belongs_to_the_span(clips_of):
    text = "path,first_frame,last_frame\na,2,7\nb,3,3"
    assert clips_of(text) == [("a.mp4", "2-8"), ("b.mp4", "3-4")]
    assert clips_of("path,start_frame,last_frame\na,2,7", columns={"stop": "last_frame"}) == [
        ("a.mp4", "2-7")
    ]
    assert clips_of("path,first_second,last_second\na,2,7") == [("a.mp4", "2-7s")]


def test_titles_that_are_no_span(clips_of):
    text = "path,from,to,start_date,end_x,weekend,friend\na,en,fr,20240101,5,1,2"
    assert clips_of(text) == [("a.mp4",)]
    assert clips_of("path,xmin,xmax,frames,max_frame,s\na,0.1,0.5,9,9,x") == [("a.mp4",)]


def test_start_and_end_take_the_unit_that_their_cells_or_clips_allow(clips_of):
    text = "path,start,end\na,2,8\n"
    assert clips_of(text, ["x/a/"]) == [("x/a", "2-8")]
    assert clips_of(text, columns={"start_time": "start"}) == [("a.mp4", "2-8s")]
    assert clips_of(text + "b,1,2.5") == [("a.mp4", "2-8s"), ("b.mp4", "1-2.5s")]
    assert clips_of(text + "b,0:01,0:03") == [("a.mp4", "2-8s"), ("b.mp4", "1-3s")]
    assert clips_of("path;start;end\na;0,5;2") == [("a.mp4", "0.5-2s")]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("a.mp4 0\nb.mp4 1 5 10\nb.mp4 2 10 -", ("path", "label", "start", "stop")),
        ("a - - 0\nb 5 10 1\nb 10 - 2", ("path", "start", "stop", "label")),
        ("path label start_frame end_frame\na 0\nb 1 5 10\nb 2 10 NaN", None),
        ("a.mp4,0\nb.mp4,1,5,10\nb.mp4,2,10,None", ("path", "label", "start", "stop")),
    ],
)
def test_a_span_on_only_some_lines(clips_of, text, columns):
    expected = [("a.mp4", 0, "0-inf"), ("b.mp4", 1, "5-10"), ("b.mp4", 2, "10-inf")]
    assert clips_of(text, columns=columns) == expected


def test_half_a_span_may_be_the_end_of_a_name(clips_of):
    order, folders = ("path", "label", "start", "stop"), ["take 2/", "take 3/"]
    with pytest.raises(ValueError, match=r"line 1: 'take 2 7' has too few columns .* write -"):
        clips_of("take 2 7\ntake 3 1 5 9", folders, columns=order)
    takes = clips_of("take 2 7 - -\ntake 3 1 5 9", folders, columns=order)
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
    assert (
        len(clips_of(text.replace("VAL", "validation").replace(",val\n", ",test\n"), split="val"))
        == 1
    )
    with pytest.raises(ValueError, match=r"one of 'Train', 'val', or 'all'"):
        clips_of(text + "c.mp4,1,Train")


def test_a_title_that_two_columns_have_names_neither(clips_of):
    with pytest.raises(ValueError, match="columns names 'kind', but several columns have that"):
        clips_of("path,kind,kind\na.mp4,1,2", columns={"label": "kind"})


def test_a_total_is_no_clip(clips_of):
    text = "path,label\na.mp4,1\nb.mp4,2\nTotal,"
    assert clips_of(text + "3") == [("a.mp4", 1), ("b.mp4", 2)]
    with pytest.raises(ValueError, match="line 4: 'Total' may be the table's summary"):
        clips_of(text + "9")
    assert len(clips_of(text + "9", ["Total.mp4"])) == 3


def test_a_path_in_a_list(clips_of):
    assert clips_of([{"id": 1, "videos": ["b.mp4"]}]) == [("b.mp4",)]
    with pytest.raises(ValueError, match=r"entry 1: .* is not one path"):
        clips_of([{"videos": ["a.mp4", "b.mp4"]}])


@pytest.mark.parametrize("table", ["video,labels\na.mp4,0;1\nb.mp4,2", "b,0\nc,1\na,2", "a,x\nb,y"])
def test_a_table_of_clips_is_no_class_map(clips_of, tmp_path, table):
    (tmp_path / "labels.csv").write_text(table)
    assert clips_of("a.mp4 1") == [("a.mp4", 1)]
