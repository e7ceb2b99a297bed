import numpy as np
from numpy.typing import NDArray

from emugpu.plans.philox_plan import PhiloxPlan

def philox_words(plan: PhiloxPlan, seed: int, offset: int) -> NDArray[np.uint32]: ...
def philox_streams(
    seed: int, counter: int, length: int, threads: NDArray[np.uint64], rounds: int
) -> NDArray[np.uint32]: ...
