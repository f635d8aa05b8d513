"""Each suite's `run(bench)` yields the rows of one table. Its other functions are run as trials."""
