"""The contenders of bench/multi_crop.py. Each module has `stream(setup)`."""
