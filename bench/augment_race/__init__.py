"""The contenders of bench/rand_augment.py. Each module has `stream(setup)`."""
