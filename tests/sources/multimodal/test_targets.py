"""Targets from tables, JSON and pickles."""

import json
import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.sequences import batch_of, mutations

from gpuload import Clips, Targets

PAIRS = np.array([[0.5, 1], [-1.25, 2], [3, 4]], np.float32)
BY_ID = {name: {"x": x, "y": y} for name, (x, y) in zip("abc", PAIRS.tolist(), strict=True)}
BY_COLUMN = {title: {name: row[title] for name, row in BY_ID.items()} for title in "xy"}
OBJECTS = [{**row, "id": name} for name, row in BY_ID.items()]
CSV = "id,x,y\na,0.5,1\nb,-1.25,2\nc,3,4\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="targets.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Targets(tmp_path / name, **options)

    return read


def assert_holds(targets, expected, ids="abc"):
    assert list(targets.ids) == list(ids)
    assert_array_equal(batch_of(targets)["label"], expected, strict=True)


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV + "id,x,y\n,,\n",
        CSV.replace("\n", "\r\n").encode("utf-16"),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t"),
        CSV.replace(",", "   "),
        CSV.replace("\n", ",\n"),
        CSV[7:],
        CSV[2:],
        "sep=|\n" + CSV.replace(",", "|"),
        CSV + "Total,2.25,7\nAverage,0.8,2.33\n",
        "".join(f'"{line}"\n' for line in CSV.splitlines()),
        CSV.replace("a,", "Grand Total,2.25,7\na,"),
        CSV.replace("x,y", "0,1"),
        CSV.replace("id,x,y", ",0,1"),
        "Final scores\n" + CSV,
        ',x,"file",y\n0,0.5,"a",1\n1,-1.25,b,2\n2,3,c,4',
        'name,pair\na,"[0.5, 1]"\nb,-1.25 2\nc,[3 4]\n',
        json.dumps(BY_ID),
        json.dumps(OBJECTS),
        json.dumps([[name, *row.values()] for name, row in BY_ID.items()]),
        "\n".join(map(json.dumps, OBJECTS)),
        json.dumps(dict(zip("abc", PAIRS.tolist(), strict=True))),
        pickle.dumps(BY_ID, 2),
        pickle.dumps(dict(zip([b"a", b"b", b"c"], PAIRS, strict=True))),
    ],
    ids=range(25),
)
def test_one_table_however_it_was_saved(read, content):
    assert_holds(read(content), PAIRS)


def test_a_summary_that_does_not_add_up(read):
    with pytest.raises(ValueError, match="line 5: 'TOTAL:' may be the table's summary"):
        read(CSV + "TOTAL:,9,9\n")
    words = read("id,x\nlean,1\nmean,1\ntotal,5\nzeal,1\n")
    assert_holds(words, np.array([1, 1, 5, 1]), ["lean", "mean", "total", "zeal"])


@pytest.mark.parametrize(
    "name", ["l.csv", pytest.param("l.parquet", marks=pytest.mark.needs("pyarrow"))]
)
@pytest.mark.parametrize(("title", "dtype"), [("label", np.int64), ("score", np.float32)])
def test_a_table_reads_as_it_does_for_clips(tmp_path, name, title, dtype):
    (tmp_path / "a.mp4").touch()
    (path := tmp_path / name).write_text(f"path,{title}\na.mp4,1.0\n")
    if name.endswith("parquet"):
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.table({"path": ["a.mp4"], title: [1.0]}), path)
    for source in (Targets(path), Clips(tmp_path, annotations=path)):
        assert_array_equal(source.labels, np.array([1], dtype), strict=True)


def test_a_first_sample_is_not_taken_for_titles(read):
    for content in ("u1 stop\nu2 go", "u1,action\nu2,drama"):
        assert list(read(content).ids) == ["u1", "u2"]


def test_a_split_that_lacks_a_class(read):
    read("id,mood\na,calm\nb,sad", "train.csv")
    assert read("id,mood\nc,sad", "val.csv").labels.tolist() == [1]


def test_a_dict_of_columns(read):
    assert_holds(Targets(BY_COLUMN, columns=["y", "x"]), PAIRS[:, ::-1])
    files = {t: {f"{n}.mp4": np.float64(v) for n, v in c.items()} for t, c in BY_COLUMN.items()}
    targets = read(pickle.dumps(files, 0), "annotation.pkl")
    assert_holds(targets, PAIRS, ["a.mp4", "b.mp4", "c.mp4"])
    assert targets.columns == ["x", "y"]
    with pytest.raises(ValueError, match="may be ids; name the targets with columns="):
        Targets(BY_COLUMN)


def test_one_column_gives_classes_or_numbers(read):
    assert_holds(read(CSV, columns="y"), np.array([1, 2, 4]))
    assert_holds(read(CSV, columns=1), PAIRS[:, 0])
    assert_holds(read(CSV, id_column="Y", columns="x"), PAIRS[:, 0], "124")
    assert_holds(Targets({7: True, 8: None, 9: np.int8(0)}), np.array([1, 0]), "79")
    for content in ("clip,mood\na,sad\nb,glad\nx,\nc,sad\n", "a sad\nb glad\nc sad"):
        assert_holds(targets := read(content), np.array([1, 0, 1]))
        assert targets.classes == ["glad", "sad"]
        assert_holds(read(content, classes=["sad", "calm", "glad"]), np.array([0, 2, 0]))
    assert_holds(read("a.mp4,sad\nb.mp4,glad"), np.array([1, 0]), ["a.mp4", "b.mp4"])
    assert_holds(read("id,x\n007,NA\n1e3,5", classes=[5, "NA"]), np.array([1, 0]), ["007", "1e3"])


@pytest.mark.parametrize(
    "content, options, message",
    [
        ("", {}, "has no rows"),
        ("a\nb\n", {}, "two columns or more"),
        ("id,x\n", {}, "no rows follow"),
        (CSV + "a,1,1", {}, "line 5: the id 'a' comes twice"),
        (CSV + ",1,1", {}, "line 5: there is a target but no id"),
        (CSV + "d,1,", {}, "line 5: only some columns have a value"),
        (CSV + "d,1,2,3", {}, "line 5: there are more cells than the 3 titles"),
        (CSV + "d,1,one", {}, "line 5: a target must be a number, not 'one'"),
        (CSV + "d,1,one", {"columns": "y"}, "line 5: 'one' is a name, but others are numbers"),
        (CSV + 'd,"1,5",1', {}, "line 5: '1,5' is no plain number"),
        (CSV + "d,1e60,1", {}, "line 5: the target does not fit float32"),
        (CSV, {"columns": "z"}, "columns names 'z', but the titles are 'id', 'x', 'y'"),
        (CSV, {"columns": "y", "classes": ["2", "4"]}, "line 2: '1' is none of"),
        ('{"a": [1, 2], "b": [1]}', {}, "id 'b': .* or use Sequences"),
        ("id,x\na,glad\nb,GLAD", {}, "line 3: 'GLAD' and 'glad' may be one class"),
        ('[{"x": 1}]', {}, "entry 1: there is no 'id'"),
        ("Datei,Laune\na,glad", {}, "line 1: .* may be titles or a sample; give id_column='Datei'"),
        (pickle.dumps({"a": os.getcwd}), {}, "could run code"),
    ],
    ids=range(18),
)
def test_what_is_unclear_is_refused(read, content, options, message):
    with pytest.raises(ValueError, match=f"targets.csv.*{message}"):
        read(content, **options)


@pytest.mark.parametrize(
    "content",
    [CSV.encode(), json.dumps(OBJECTS).encode(), json.dumps(BY_ID).encode(), pickle.dumps(BY_ID)],
    ids=["csv", "list", "dict", "pickle"],
)
def test_damaged_files_are_refused_by_name_or_give_numbers(read, content):
    served = 0
    for data in mutations(content, 200):
        try:
            targets = read(data)
        except ValueError as error:
            assert "targets.csv" in str(error)
        else:
            assert np.isfinite(targets.labels).all() and len(targets.labels) == len(targets.ids)
            served += 1
    assert served >= 5
