"""Turning records into a published pack: Writer, mixing, merge and repair."""
