"""Private: the tools built on the time model: tuning, calibration and plots."""
