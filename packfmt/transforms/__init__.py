"""Crops, clips, augmentations and views. They draw parameters, and touch no pixels."""
