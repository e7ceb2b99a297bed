"""Private: what planning decides: the arithmetic, the launches and their geometry."""
