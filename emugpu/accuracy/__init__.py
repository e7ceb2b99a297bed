"""Private: the one float64 evaluation of a problem, and the one tolerance around it."""
