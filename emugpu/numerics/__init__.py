"""Private: the scalar operations of every back end, as headers for C and OpenCL C."""
