"""Scripts that record what cuBLAS and Triton do on a GPU, and fit emugpu to the recordings."""
