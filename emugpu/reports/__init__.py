"""Private: plans and predictions as text and as JSON."""
