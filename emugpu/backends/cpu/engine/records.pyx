"""Exports the constants of `records.pxd` to the Python code that fills in those structures."""

BATCH_DIMS, CONVERSION_STEPS = MAX_BATCH_DIMS, MAX_CONVERSION_STEPS
