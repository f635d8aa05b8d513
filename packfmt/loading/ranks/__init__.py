"""Finding this process's rank, and checking that all ranks agree."""
