"""Scripts that record what cuBLAS and Triton do on a card, and fit emugpu to the records."""
