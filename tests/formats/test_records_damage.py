"""Damaged, oversized and unsafe record files, the cached index, and a brief fuzz of each parser."""

import collections
import contextlib
import gzip
import os
import pickle
import shutil
import struct
import sys
import zlib

import lmdb
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.loading import run_python
from support.records import STORED, example, framed, with_checksum, write_lmdb, write_tfrecord

from gpuload import LoaderWarning, Records, Sequences
from gpuload._base.errors import BadData
from gpuload._formats.plain import values as plain
from gpuload._formats.plain.msgpack import load_msgpack
from gpuload._formats.plain.pickles import load_plain
from gpuload._formats.tfrecord import framing
from gpuload._formats.tfrecord.example import parse_example

SHARED = np.arange(3.0)
PLAIN = {
    "numbers": [None, True, -1, 300, 2**70, 1.5, np.float32(2.5), np.int8(-3), np.bool_(True)],
    ("key", 1): ("é", b"\xff\x00", b"", (), [[]], {}),
    "arrays": [
        np.arange(6, dtype=">i2").reshape(2, 3),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
        np.arange(10)[::3],
        np.zeros((0, 4), "f2"),
        np.array(7),
        np.array(["ab", "c"]),
        SHARED,
        SHARED,
    ],
}
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(SCALARS, inner),
    max_leaves=12,
)
THREE = [{"n": [number] * 50} for number in range(3)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULOAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("protocol", range(6))
def test_plain_pickles_are_read_as_python_reads_them(protocol):
    data = pickle.dumps(PLAIN, protocol)
    loaded = load_plain(data)
    for ours, theirs in zip(loaded.pop("arrays"), PLAIN["arrays"], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert repr(loaded) == repr({k: v for k, v in PLAIN.items() if k != "arrays"})


@settings(max_examples=200)
@given(VALUES, st.integers(0, 5))
def test_any_plain_value_comes_back(value, protocol):
    assert repr(load_plain(pickle.dumps([value, value], protocol))) == repr([value, value])


@pytest.mark.parametrize("protocol", [4, 5])
def test_sets_and_long_pickles(protocol):
    many = [b"%08d" % number for number in range(70_000)]  # several frames, and a large memo
    value = [{1, "a"}, frozenset({(2, 3)}), "é" * 300, many, many[-1], dict.fromkeys(many[:2001])]
    assert load_plain(pickle.dumps(value, protocol)) == value


def test_pickles_of_numpy_1():
    data = pickle.dumps([SHARED, SHARED[1]], 2).replace(b"numpy._core", b"numpy.core")
    np.testing.assert_equal(load_plain(data), [SHARED, 1.0])


class Touch:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_nothing_else_is_unpickled(tmp_path, protocol):
    others = np.array([1], object), np.zeros(1, "i4,f4"), np.dtype, collections.OrderedDict()
    for value in (Touch(tmp_path / "ran"), *others):
        with pytest.raises(BadData):
            load_plain(pickle.dumps([value], protocol))
    assert not (tmp_path / "ran").exists()


def test_msgpack_arrays_are_checked():
    array = {b"nd": True, b"type": "<i8", b"shape": [1], b"data": bytes(8)}
    assert load_msgpack(msgspec.msgpack.encode(array)).tolist() == [0]
    for change in ({b"type": "|O8"}, {b"shape": [2]}, {b"shape": [-1]}, {b"data": None}):
        with pytest.raises(BadData, match="array"):
            load_msgpack(msgspec.msgpack.encode(array | change))


def test_limits_refuse_within_a_cap_on_memory_and_time():
    run_python(r"""
        import pickle, resource, time
        import numpy as np
        from gpuload._base.errors import BadData
        from gpuload._formats.plain.msgpack import load_msgpack
        from gpuload._formats.plain.pickles import load_plain

        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 20,) * 2)
        wide, loop = [0], []
        for _ in range(30):
            wide = [wide, wide]
        loop.append(loop)
        copies = b"X\x00\x00\x01\x00" + bytes(1 << 16) + b"\x85q\x00c_codecs\nencode\nq\x01"
        for read, data, words in [
            (load_plain, pickle.dumps(wide), "20,000,000 values"),
            (load_plain, pickle.dumps(loop), "nested over 32"),
            (load_plain, pickle.dumps([np.zeros(1 << 20, "u1")] * 2000), "1,073,741,824"),
            (load_plain, b"N" + b"\x85" * 1000 + b".", "nested over 32"),
            (load_plain, b"(" * 100_000, "nested over 32"),
            (load_plain, b"}N" + b"\x85" * 1000 + b"Ns.", "key"),
            (load_plain, b"\x96" + (1 << 40).to_bytes(8, "little"), "not a whole pickle"),
            (load_plain, copies + b"h\x01h\x00R" * 10_000 + b".", "over and over"),
            (load_msgpack, b"\x91" * 40 + b"\x00", "nested over 32"),
            (load_msgpack, b"\x91" * 100_000 + b"\x00", "nested over 32"),
            (load_msgpack, b"\xdd\x7f\xff\xff\xff", "whole msgpack"),
        ]:
            try:
                read(data)
                raise SystemExit(f"not refused: {words}")
            except BadData as error:
                assert words in str(error), error
        assert load_plain(b"Nr\xff\xff\xff\x7f.") is None  # pickle.loads takes 32 GB for this
    """)


def test_oversized_records(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_bytes(with_checksum(struct.pack("<Q", 2**40)))
    with pytest.raises(ValueError, match=r"record 0, at byte 0: .* past the limit"):
        Records(path)
    monkeypatch.setattr(plain, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(BadData, match="past the limit of 1,000"):
        Records(write_lmdb(tmp_path / "b", [[bytes(2000)]]))._values(0)


def test_no_changed_byte_of_a_tfrecord_goes_unnoticed(tmp_path):
    data = framed(example({"a": 1})) + framed(example({"b": b"xy"}))
    for position in range(len(data)):
        changed = bytearray(data)
        changed[position] ^= 1 << position % 8
        (path := tmp_path / str(position)).write_bytes(changed)
        with pytest.raises((BadData, ValueError), match="checksum"):
            records = Records(path)
            records._values(0), records._values(1)


@pytest.mark.parametrize("name", ["a", "a.gz"])
@pytest.mark.parametrize("lost", [1, 20, 75])
def test_a_cut_tfrecord_is_refused(tmp_path, cache, name, lost):
    data = write_tfrecord(tmp_path / "whole", THREE).read_bytes()[:-lost]
    (path := tmp_path / name).write_bytes(gzip.compress(data) if name == "a.gz" else data)
    with pytest.raises(ValueError, match=rf"{name}: record 2, at byte \d+: the file is cut short"):
        Records(path)
    assert not [*cache.glob("tfrecord-*/*/*"), *cache.glob("unpacked/*/*")]


def test_damaged_gzip_and_lmdb_files_are_refused(tmp_path):
    packed = write_tfrecord(tmp_path / "a.gz", THREE).read_bytes()
    for data, words in [
        (packed[:-12], "gzip stream is damaged"),
        (packed[:-8] + bytes(8), "gzip stream is damaged"),
        (gzip.compress(bytes(1 << 20)), "checksum of its length"),
        ((STORED / "jpeg_pickle.lmdb").read_bytes()[:-4096], "cut short|cannot open"),
    ]:
        (path := tmp_path / str(len(data))).write_bytes(data)
        with pytest.raises(ValueError, match=words):
            Records(path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        Records(tmp_path / "pipe")


def test_zlib_and_joined_streams_are_read(tmp_path):
    noise = [np.random.default_rng(seed).bytes(50_000) for seed in range(3)]
    plain = [framed(example({"n": n, "noise": data})) for n, data in enumerate(noise)]
    for name, data in {
        "stored": zlib.compress(b"".join(plain), 0),
        "small window": zlib.compress(b"".join(plain), 9, wbits=9),
        "joined": b"".join(map(zlib.compress, plain)),
        "padded": b"".join(gzip.compress(part) + bytes(512) for part in plain),
    }.items():
        (tmp_path / name).write_bytes(data)
        records = Records(tmp_path / name)
        assert [records._values(index)["noise"] for index in range(len(records))] == noise
    (tmp_path / "cut").write_bytes(zlib.compress(b"".join(plain))[:-2])
    with pytest.raises(ValueError, match="zlib stream is damaged"):
        Records(tmp_path / "cut")


def test_a_sound_lmdb_may_end_before_its_last_page(tmp_path):
    path = tmp_path / "sound"
    with lmdb.open(str(path), subdir=False, map_size=1 << 24, sync=False) as environment:
        for number in range(4):
            with environment.begin(write=True) as transaction:
                transaction.put(b"%d" % number, pickle.dumps([number, b"%d" % number * 9000]))
                transaction.put(b"never written", bytes(100_000 << number))
                transaction.delete(b"never written")
        page = environment.stat()["psize"]
        assert path.stat().st_size <= environment.info()["last_pgno"] * page
    records = Records(path)
    assert [records._values(index)["0"] for index in range(len(records))] == [0, 1, 2, 3]
    within_a_value = (data := path.read_bytes()).rindex(b"3" * 100)
    for size in (within_a_value, within_a_value // page * page):
        (tmp_path / str(size)).write_bytes(data[:size])
        with pytest.raises(ValueError, match="cut short"):
            Records(tmp_path / str(size))
    records = pickle.loads(pickle.dumps(records))
    os.truncate(path, 2 * page)
    with pytest.raises(BadData, match="changed after it was indexed"):
        records._values(3)


def deadly_lmdb(folder, key):
    """Its keys are listed backwards, and the value of `key` ends past the end of the file."""

    def encode(value):
        return pickle.dumps(value[::-1] if isinstance(value, list) else value)

    records = [{"id": f"u{number}", "x": np.zeros(400)} for number in range(300)]
    data = write_lmdb(folder / "whole", records, encode).read_bytes()
    # LMDB checks the size of a value only if it lies in the key's page. Flag 1 says it does not.
    at = data.index(struct.pack("<HH", 1, len(key)) + key) - 4
    size = struct.pack("<I", 2 * len(data))
    (path := folder / "deadly").write_bytes(data[:at] + size + data[at + 4 :])
    return path


@pytest.mark.parametrize(
    "key, call",
    [
        (b"__keys__", "Records(path)"),
        (b"00000299", "Records(path)"),
        (b"00000020", "Sequences(Records(path), fields='x')"),
        (b"00000020", "Joined({'x': Records(path)}, ids={'x': 'id'})"),
    ],
)
def test_an_lmdb_that_kills_its_reader_spares_the_trainer(tmp_path, key, call):
    code = f"""
        import pytest
        from gpuload import Joined, Records, Sequences

        path = {str(deadly_lmdb(tmp_path, key))!r}
        for _ in range(2):
            with pytest.raises(ValueError) as caught:
                {call}
        print(caught.value)
    """
    assert "deadly: it is damaged or cut short: a process that read it was" in run_python(code)


def test_an_lmdb_is_tried_out_once_until_it_changes(tmp_path, cache, monkeypatch):
    path = write_lmdb(tmp_path / "a", [{"x": [0.5] * length} for length in range(1, 21)])
    Sequences(Records(path), fields="x")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no python"))
    assert len(Sequences(Records(path), fields="x")) == 20
    os.utime(path, ns=(0, 0))
    with pytest.raises(FileNotFoundError, match="no python"):
        Records(path)


def test_a_scan_goes_on_past_an_lmdb_that_has_vanished(tmp_path):
    paths = [write_lmdb(tmp_path / name, [{"x": [0.5]}]) for name in "ab"]
    records = Records(paths)
    paths[0].unlink()
    gone, kept = records._scan()
    assert "the file cannot be read" in str(gone) and kept == {"x": [0.5]}


def test_other_payloads_are_bad_samples(tmp_path):
    with pytest.raises(BadData, match="not an Example"):
        Records(write_tfrecord(tmp_path / "a", [b"plain text"]))._values(0)
    with pytest.raises(BadData, match="not a list or a dict"):
        Records(write_lmdb(tmp_path / "b", [b"a"]))._values(0)


@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_the_index_is_kept_until_the_file_changes(tmp_path, cache, monkeypatch, name):
    path = write_tfrecord(tmp_path / name, THREE)
    Records(path)
    with monkeypatch.context() as patched:
        patched.delattr(framing, "record_ends")
        assert Records(path)._values(2)["n"][0] == 2
    for records in ([{"n": [5] * 49}, {"n": [6] * 51}, THREE[2]], THREE[1:]):
        later = path.stat().st_mtime_ns + 10**9
        os.utime(write_tfrecord(path, records), ns=(later, later))
        assert Records(path)._values(1)["n"].tolist() == records[1]["n"]
    assert sorted(os.listdir(tmp_path)) == [name, "cache"]
    assert len(list(cache.glob("unpacked/*/*"))) == (name == "a.gz")


def test_a_file_that_changes_under_its_index(tmp_path):
    records = Records(path := write_tfrecord(tmp_path / "a", THREE))
    write_tfrecord(path, [{"n": 1}])
    with pytest.raises(BadData, match="changed after it was indexed"):
        records._values(0)


def test_lmdb_keys_are_kept_in_order(tmp_path, cache):
    path = write_lmdb(tmp_path / "a", [[n] for n in range(100)], msgspec.msgpack.encode)
    for _ in range(2):
        assert Records(path)._values(98) == {"0": 98} and cache.exists()


def test_gzip_needs_no_cache_folder(tmp_path, cache):
    records = Records(path := write_tfrecord(tmp_path / "a.gz", THREE))
    shutil.rmtree(cache)
    assert records._values(1)["n"][0] == 1
    shutil.rmtree(cache)
    cache.touch()
    with pytest.warns(LoaderWarning, match="GPULOAD_CACHE_DIR"):
        records = Records(path)
    assert [records._values(index)["n"][0] for index in (2, 0, 1)] == [2, 0, 1]


def mutations(data, rng, count):
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.integers(1, 4)):
            at, source = rng.integers(len(changed) + 1), rng.integers(len(data))
            piece = (rng.bytes(1), b"", data[source : source + rng.integers(1, 12)])
            changed[at : at + rng.integers(3)] = piece[rng.integers(3)]
        yield bytes(changed)


_PACKED_ARRAY = {b"nd": True, b"type": "<i2", b"kind": b"", b"shape": [1, 2], b"data": b"abcd"}


@pytest.mark.filterwarnings("ignore:invalid .*escape")
@pytest.mark.parametrize(
    ("parse", "data"),
    [
        *((load_plain, pickle.dumps([PLAIN["numbers"], {1: SHARED}], p)) for p in (0, 2, 5)),
        (load_plain, pickle.dumps([np.str_("ab"), PLAIN["arrays"][2], {3}], 5)),
        (load_msgpack, msgspec.msgpack.encode([_PACKED_ARRAY, {"a": [1.5, None]}])),
        (parse_example, example({"a": [1, -1], "b": b"xy"}, {"c": [[0.5], [1.5]], "d": [b"", 1]})),
    ],
    ids=["pickle0", "pickle2", "pickle5", "pickle-text", "msgpack", "example"],
)
def test_fuzzed_records_are_read_or_refused(parse, data):
    true, served = repr(parse(data)), []
    for changed in mutations(data, np.random.default_rng(0), 2000):
        with contextlib.suppress(BadData):
            served.append(repr(parse(changed)))
    assert true in served and len(set(served)) > 1 and len(served) < 2000
    assert repr(parse(data)) == true  # no damaged record leaves anything behind in the parser


@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_fuzzed_tfrecord_files_never_give_wrong_values(tmp_path, name):
    data = write_tfrecord(tmp_path / name, THREE).read_bytes()
    served = 0
    for number, changed in enumerate(mutations(data, np.random.default_rng(0), 150)):
        (path := tmp_path / str(number)).write_bytes(changed)
        with contextlib.suppress(BadData, ValueError):
            records = Records(path)
            for index in range(len(records)):
                assert records._values(index)["n"].tolist() == THREE[index]["n"]
                served += 1
    assert 0 < served < 150 * len(THREE)
