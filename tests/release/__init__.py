"""What release 0.1.0 did, recorded by `python -m release.record`. Later ones may only add to it."""
