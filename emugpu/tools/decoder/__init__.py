"""A language model's time: `workload` is what a pass does, and `estimate` what that takes."""
