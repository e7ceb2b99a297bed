"""The virtual Intel GPU: it runs Xe machine code, behind an OpenCL driver."""
