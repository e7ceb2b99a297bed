"""Private: GPU descriptions and kernel strategies, read from the files in `data/`."""
