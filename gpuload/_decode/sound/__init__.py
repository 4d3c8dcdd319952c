"""Bytes to waveforms."""
