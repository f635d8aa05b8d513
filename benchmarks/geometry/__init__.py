"""The recipes of segmentation, detection, super-resolution and diffusion. Each library has a function for each."""

BATCH = 16
ZOOM, JITTER, MOSAIC_ZOOM = (0.5, 2.0), (0.1, 2.0), (0.5, 1.5)
