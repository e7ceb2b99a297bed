"""Private: text to `Problem` and back."""
