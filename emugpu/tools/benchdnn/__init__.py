"""Running benchdnn's cases: making their data, checking their results, and reporting them."""
