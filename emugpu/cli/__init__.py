"""Private: the `emugpu` command."""
