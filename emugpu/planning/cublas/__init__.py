"""Private: what PyTorch computes through cuBLAS, as measured on an H100."""
