"""Private: evaluates a problem in float64, and bounds how far a correct result may differ."""
