"""oneDNN 3.13's GEMM, "gemmstone": its choice of kernel, its split of k and its arithmetic."""
