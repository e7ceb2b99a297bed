"""The constants of `records.pxd`, for the Python that fills those records in."""

BATCH_DIMS, STAGING_STEPS = MAX_BATCH_DIMS, MAX_STAGING_STEPS
