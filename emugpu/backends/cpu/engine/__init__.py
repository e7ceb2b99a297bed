"""The compiled engine. Each module's `.pxd` file is its interface to the others.

`records` holds the structures that they share, and `native` declares the C loops. `binding` fills
the records in. `_emugpu_engine` shares a launch among threads as `schedule` says, and each thread
takes a `patch` through k: `staging`, `codes` and `window` make its factors, `summing` adds them
up, and `epilogue` stores the results. `operands` reads scales and the like for them all.
`k_blocks` takes one row's patch through several launches at once. `stepping` offers the same
operations one at a time, for checked mode. `keys` tells a call that was seen before from a new one.
"""
