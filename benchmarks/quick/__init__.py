"""A five-minute check of the CUDA path: ``benchmarks/gpu.sh quick``."""
