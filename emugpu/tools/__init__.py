"""Private: jobs made of many plans."""
