"""`emugpu exec` puts this folder on PYTHONPATH, so it must hold no other module."""
