"""Planners for PyTorch's own CUDA kernels, one module for each."""
