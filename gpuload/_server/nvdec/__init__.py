"""Decoding on the GPU's video engines, beside the workers."""
