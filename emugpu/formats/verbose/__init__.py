"""oneDNN's verbose logs, from v0.x to v3.13.

`lines` cuts a log into records, `problems` turns a record into a `Problem`, and `writer` goes back.
"""
