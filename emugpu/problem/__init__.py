"""Private: descriptions of what to compute: element types, tensor descriptors and attributes."""
