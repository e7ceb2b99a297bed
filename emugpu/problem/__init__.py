"""Private: what is to be computed. Types, tensor descriptors and attributes; no data."""
