"""Pickles and msgpack that hold only plain values."""
