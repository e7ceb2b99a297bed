"""Private: plans and predictions, for people."""
