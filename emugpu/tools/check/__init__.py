"""Checking someone else's matrix product: `check_kernel` and `emugpu check`.

`trials` lists the problems and makes their data, `guarded` runs one between guard bands, `faults`
says what went wrong, and `search` shrinks a failure. The rest runs an OpenCL C file that way.
"""
