"""Private: lowers einsum and convolutions to GEMM, using the bmnk mappers."""
