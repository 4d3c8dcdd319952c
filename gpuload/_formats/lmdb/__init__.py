"""LMDB files as tensorpack writes them."""
