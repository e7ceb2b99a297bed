"""Checking an OpenCL device against the emulator, bit for bit."""

from emugpu.tools.verify.run import CaseResult, verify

__all__ = ["CaseResult", "verify"]
