"""Whole training recipes, to normalised floats. Each module has a function for each, with one library's transforms."""

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH = 16  # small, so that the slowest reader still finishes many in a trial
SIMCLR = [(224, (0.08, 1.0), 2)]
DINO = [(224, (0.4, 1.0), 2), (96, (0.05, 0.4), 8)]
"""Each view's side, its range of areas, and its count."""
