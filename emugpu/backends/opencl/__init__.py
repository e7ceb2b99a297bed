"""Private: runs a plan on an OpenCL device."""
