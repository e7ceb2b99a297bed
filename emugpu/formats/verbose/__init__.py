"""Reads and writes oneDNN's verbose logs, from v0.x to v3.13.

`lines` splits a log into records, `problems` makes each a `Problem`, and `writer` goes back.
"""
