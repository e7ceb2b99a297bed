"""An OpenCL device against the emulator, bit for bit."""

from emugpu.tools.verify.run import Outcome, verify

__all__ = ["Outcome", "verify"]
