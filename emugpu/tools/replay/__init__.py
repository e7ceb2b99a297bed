"""Replaying a oneDNN log: `tally` counts its calls, `report` plans them, `text` prints that."""
