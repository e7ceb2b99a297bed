"""Private: which of the OpenCL back end's kernels runs a plan, with what tiles, and how fast."""
