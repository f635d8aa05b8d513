"""Crops and clips. They draw parameters, and touch no pixels."""
