"""Private: the records that a plan is made of: arithmetic, launches and evidence."""
