import numpy as np

from emugpu.backends.cpu.engine.program import StoredProgram

def add_chains(program: StoredProgram, k_indices: np.ndarray | None) -> None: ...
