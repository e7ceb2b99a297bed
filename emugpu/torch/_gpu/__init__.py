"""The virtual GPU that PyTorch sees as `cuda` or `xpu`.

A tensor on it is a CPU tensor whose storage is marked, so PyTorch's C++ never needs a GPU.
"""
