"""Sequences of varying length: where they are stored, and how they are batched."""
