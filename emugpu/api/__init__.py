"""Private: arrays in, arrays out. The public names are re-exported by `emugpu`."""
