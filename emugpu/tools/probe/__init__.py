"""Private: finding how a matmul rounds and sums, from its results alone."""
