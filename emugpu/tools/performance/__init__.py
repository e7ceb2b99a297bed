"""Private: the jobs around the time model: tuning, calibration and pictures."""
