"""Private: readers and writers of benchdnn lists, oneDNN logs, timings files and .npy files."""
