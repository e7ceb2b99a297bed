"""`tally` counts a log's work, `report` plans and runs it, and `text` prints it."""
