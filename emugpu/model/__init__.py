"""Private: predicts the time of a plan without running it."""
