"""Measures a box of GPUs: its links, the handshake, and three ways to feed it."""
