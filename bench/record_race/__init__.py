"""The workloads and contenders of `bench.records`."""
