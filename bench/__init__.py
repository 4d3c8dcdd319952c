"""gpuload beside its peers: `python -m bench.compare`, `bench.chart` and `bench.gpu`."""
