"""Running the PTX that NVRTC makes, in place of the host build of the kernels."""
