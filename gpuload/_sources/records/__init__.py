"""LMDB and TFRecord files."""
