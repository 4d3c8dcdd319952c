"""The `proc_load.py` protocol on gpuload's workers and fused kernel."""
