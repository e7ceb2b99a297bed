"""What emugpu must compute, in plain NumPy.

`matmul` takes the arguments of `emugpu.matmul`, returns the expected result and changes
nothing. It shares no code with emugpu and never looks at a plan. Results are exact to the
bit, except after an algorithm in `APPROXIMATE`, which is evaluated in float64 and rounded.
"""

from .arithmetic import BF16, fma
from .compare import assert_same_bits, ulps
from .dispatch import implementation
from .implementations import matmul
from .philox import keep_mask, random_words
from .steps import APPROXIMATE, BINARY, EXACT, eltwise_float64

__all__ = [
    "APPROXIMATE",
    "BF16",
    "BINARY",
    "EXACT",
    "assert_same_bits",
    "eltwise_float64",
    "fma",
    "implementation",
    "keep_mask",
    "matmul",
    "random_words",
    "ulps",
]
