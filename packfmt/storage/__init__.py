"""Where a pack's files lie, and how their bytes are read and written."""
