"""CTM files as tokens with times."""

import json

import numpy as np
import pytest
from support.sequences import batch_of, mutations

from gpuload import Transcripts

CTM = """;; made for this test
b 1 0.50 0.25 world 0.9
a 1 1.00 0.50 zebra;tag1;tag2
b 1 0.10 0.20 hello -1.000000
a 1 * * <ALT_BEGIN>
a 1 2.0 0.5 it
a 1 * * <ALT_BEGIN>
a 1 * * @
a 1 * * <ALT>
a 1 2.5 0.1 inner
a 1 * * <ALT_END>
a 1 * * <ALT>
a 1 2.0 0.5 at
a 1 * * <ALT_END>

a\t1   *   *   a\\;b 
silent 1 0 1 @
c 1 3 1e-1 café NA lex speaker1
"""  # noqa: W291
WORDS = {
    "b": [("hello", 0.1, 0.3), ("world", 0.5, 0.75)],
    "a": [("zebra", 1, 1.5), ("it", 2, 2.5), ("a;b", 2.5, 2.5)],
    "silent": [],
    "c": [("café", 3, 3.1)],
}


@pytest.fixture
def ctm(tmp_path):
    (tmp_path / "all.ctm").write_text(CTM)
    return tmp_path / "all.ctm"


def words_of(source):
    batch, spelling = batch_of(source), {n: word for word, n in source.vocabulary.items()}
    rows = zip(batch["tokens"], batch["tokens_times"], batch["tokens_length"], strict=True)
    return {
        name: [(spelling[tokens[i]], *times[i].astype(float).round(5)) for i in range(length)]
        for name, (tokens, times, length) in zip(source.ids, rows, strict=True)
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_words_come_by_time(ctm, encoding):
    ctm.write_text(CTM, encoding, newline="\r\n")
    assert words_of(Transcripts(ctm)) == WORDS


def test_the_batch(ctm):
    source = Transcripts(ctm.parent, pad_multiple=4)
    assert list(source.vocabulary)[:4] == ["<pad>", "<unk>", "a;b", "café"]
    batch = batch_of(source, [0, 2])
    assert batch["tokens"].tolist() == [[4, 6, 0, 0], [0] * 4]
    assert (batch["tokens"].dtype, batch["tokens_times"].dtype) == (np.int64, np.float32)
    assert batch["tokens_times"].shape == (2, 4, 2) and not batch["tokens_times"][0, 2:].any()


def test_channels_files_and_encodings(tmp_path):
    (tmp_path / "1.ctm").write_text("x A 0 1 可能\nx B 0 1 他\n", "gb2312")
    (tmp_path / "2.ctm").write_text("y A 0 1 OK\n")
    assert words_of(Transcripts(tmp_path, encoding="gb2312")) == {
        "x-A": [("可能", 0, 1)],
        "x-B": [("他", 0, 1)],
        "y-A": [("OK", 0, 1)],
    }
    with pytest.raises(ValueError, match="is not utf-8 text"):
        Transcripts(tmp_path, encoding="utf-8")
    with pytest.raises(ValueError, match="both hold the recording 'y'"):
        Transcripts([tmp_path / "2.ctm"] * 2)


def test_a_vocabulary_in_each_form(ctm, tmp_path):
    numbers = {"?": 0, "world": 1, "<pad>": 2, "hello": 3}
    (tmp_path / "lines.txt").write_text("\n".join(numbers) + "\n")
    (tmp_path / "kaldi.txt").write_text("hello 3\n? 0\nworld 1\n<pad> 2\n")
    (tmp_path / "words.json").write_text(json.dumps(numbers))
    files = [tmp_path / name for name in ("lines.txt", "kaldi.txt", "words.json")]
    for vocabulary in (numbers, list(numbers), *files):
        batch = batch_of(Transcripts(ctm, vocabulary=vocabulary, unknown="?"), [0, 1])
        assert batch["tokens"].tolist() == [[3, 1, 2], [0, 0, 0]]
    for options, message in [
        ({"vocabulary": numbers}, "lacks 4 of the transcripts' words, such as 'zebra'"),
        ({"vocabulary": numbers, "unknown": "<unk>"}, "unknown must be a word of the vocabulary"),
        ({"vocabulary": ["a", "a"]}, "'a' more than once"),
        ({"vocabulary": {0: "a"}}, "must map words to numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            Transcripts(ctm, **options)


@pytest.mark.parametrize(
    "line, message",
    [
        ("a 1 0.5 word", "a line must be 'file channel start duration word'"),
        ("a 1 0,5 1 word", "the start must be seconds"),
        ("a 1 0 -1 word", "the duration must be seconds"),
        ("a 1 0 1 New York", "a word cannot hold a space"),
        ("a 1 * * <ALT>", "<ALT> comes with no <ALT_BEGIN>"),
        ("a 1 * * <ALT_BEGIN>", "this <ALT_BEGIN> has no <ALT_END>"),
    ],
)
def test_a_bad_line_is_named(ctm, line, message):
    ctm.write_text(f"a 1 0 1 fine\n{line}\n")
    with pytest.raises(ValueError, match=f"all.ctm, line 2: .*{message}"):
        Transcripts(ctm)


def test_damaged_files_are_refused_by_name_or_give_sound_times(ctm):
    served = 0
    for data in mutations(CTM.encode(), 300):
        ctm.write_bytes(data)
        try:
            source = Transcripts(ctm)
        except ValueError as error:
            assert "all.ctm" in str(error)
        else:
            times = batch_of(source)["tokens_times"]
            assert (times[..., 0] >= 0).all() and (times[..., 0] <= times[..., 1]).all()
            served += 1
    assert served >= 20
