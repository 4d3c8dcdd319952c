"""Packs: a data set in a few large files. docs/packs.md defines the format."""
