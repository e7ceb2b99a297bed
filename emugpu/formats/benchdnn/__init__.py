"""Reads and writes benchdnn's `--matmul` options, from oneDNN v2.3 ("v2") to v3.13 ("v3").

`script` expands `tokens` into `Case`s, `lowering` makes each a `Problem`, and `writer` goes back.
"""
