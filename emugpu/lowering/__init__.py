"""Private: bmnk mappers, einsum and convolutions, turned into a `Problem`."""
