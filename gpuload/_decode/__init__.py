"""Bytes to uint8 planes."""
