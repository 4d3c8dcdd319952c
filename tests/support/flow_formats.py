"""Middlebury, KITTI and PFM flow files, written from their specifications."""

import struct
import zlib

import numpy as np


def flo_bytes(pixels):
    height, width, _ = pixels.shape
    return b"PIEH" + struct.pack("<ii", width, height) + pixels.astype("<f4").tobytes()


def png_bytes(width, height, depth, rows):
    """An RGB PNG, whose header need not tell the truth about `rows`."""

    def chunk(name, body):
        return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)

    header = struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def kitti_bytes(pixels, known=True):
    height, width, _ = pixels.shape
    values = np.dstack([np.rint(pixels * 64 + 32768), np.broadcast_to(known, (height, width))])
    return png_bytes(width, height, 16, [row.tobytes() for row in values.astype(">u2")])


def pfm_bytes(pixels, order="<"):
    height, width, _ = pixels.shape
    header = f"PF\n{width} {height}\n{-1.0 if order == '<' else 1.0}\n".encode()
    return (
        header + np.dstack([pixels, np.zeros((height, width))])[::-1].astype(order + "f4").tobytes()
    )
