"""The virtual GPU's OpenCL driver: a C library, and the Python that configures and serves it."""
