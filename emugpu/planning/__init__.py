"""Private: a problem and a device in, a plan or the reasons against one out."""
