"""Shuffled batches at the speed that the disk streams."""
