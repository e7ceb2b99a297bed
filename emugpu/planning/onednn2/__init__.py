"""Private: what oneDNN 2.3 would run."""
