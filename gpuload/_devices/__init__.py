"""Memory, kernels and copies, on the host and on CUDA."""
