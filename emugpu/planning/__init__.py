"""Private: a problem and a device in; a plan, or the reason for declining, out."""
