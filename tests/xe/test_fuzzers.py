"""Short runs of the fuzzers, whose scripts run for as long as one likes."""

from collections import Counter

import pytest
from seeds import seeds
from xe import fuzz_executor, fuzz_loader


@pytest.mark.parametrize("seed", seeds(1, 10))
def test_damaged_zebins_and_images_load_or_are_refused(seed):
    corpus = fuzz_loader.own_corpus()
    outcomes = {fuzz_loader.run_case(100 * seed + case, corpus) for case in range(100)}
    assert outcomes >= {"loaded", "InvalidProblem", "Unsupported"}


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_every_instruction_set_runs_random_instructions_alike(seed):
    outcomes = Counter(fuzz_executor.run_case(100 * seed + case) for case in range(100))
    assert outcomes["ran"] > 25
