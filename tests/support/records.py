"""Writing LMDB and TFRecord files byte by byte, with none of the loader's code."""

import gzip
import io
import pickle
import struct

import google_crc32c
import lmdb
import numpy as np
from PIL import Image

from support import ROOT

STORED = ROOT / "tests" / "data" / "records"  # written by tensorpack and the tfrecord package


def write_lmdb(path, records, encode=pickle.dumps, list_keys=True):
    """A record that is bytes is stored as it is."""
    keys = [b"%08d" % number for number in range(len(records))]
    with (
        lmdb.open(str(path), subdir=False, map_size=1 << 30, sync=False) as environment,
        environment.begin(write=True) as transaction,
    ):
        for key, record in zip(keys, records, strict=True):
            transaction.put(key, record if isinstance(record, bytes) else encode(record))
        if list_keys:
            transaction.put(b"__keys__", encode(keys))
    return path


def _varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, data):
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _feature(values):
    values = [values] if isinstance(values, bytes | int | float) else list(values)
    if values and isinstance(values[0], bytes):
        return _field(1, b"".join(_field(1, value) for value in values))
    if values and isinstance(values[0], float | np.floating):
        return _field(2, _field(1, np.array(values, "<f4").tobytes()))
    return _field(3, _field(1, b"".join(_varint(int(value)) for value in values)))


def _map(entries):
    return b"".join(_field(1, _field(1, key.encode()) + _field(2, data)) for key, data in entries)


def example(features, lists=None):
    """An Example, or with `lists`, a SequenceExample."""
    message = _field(1, _map((name, _feature(values)) for name, values in features.items()))
    if lists:
        steps = (b"".join(_field(1, _feature(step)) for step in each) for each in lists.values())
        message += _field(2, _map(zip(lists, steps, strict=True)))
    return message


def with_checksum(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) % 2**32)


def framed(payload):
    return with_checksum(struct.pack("<Q", len(payload))) + with_checksum(payload)


def write_tfrecord(path, records):
    """A record is a payload, or the features of an Example. A name in .gz gives gzip."""
    data = b"".join(framed(each if isinstance(each, bytes) else example(each)) for each in records)
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path


def encoded(picture, kind="PNG"):
    Image.fromarray(picture).save(file := io.BytesIO(), kind)
    return file.getvalue()
