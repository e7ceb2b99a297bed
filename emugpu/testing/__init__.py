"""Assertions for users' own tests. They need no pytest; the plugin adds a fixture and a marker."""

from emugpu.testing._close import assert_close
from emugpu.testing._kernels import check_kernel
from emugpu.testing._limits import assert_no_hazards, assert_within_budget

__all__ = ["assert_close", "assert_no_hazards", "assert_within_budget", "check_kernel"]
