"""`emugpu probe --survey`: which kernel cuBLAS runs for each shape on a card, and how it sums."""
