"""Private: the ways to carry out a plan. Each is `load(plan) -> run(arrays)`."""
