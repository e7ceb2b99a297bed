"""Scripts that record what cuBLAS does on a card. They need PyTorch, and not emugpu."""
