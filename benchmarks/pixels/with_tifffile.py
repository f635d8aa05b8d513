import tifffile

from benchmarks.pixels import folders
from benchmarks.pixels.with_opencv import random_crop

WORKS = ("bands",)


def read(path, work, workers):
    return folders.sizes(path, workers, lambda name: random_crop(tifffile.imread(name, maxworkers=1), 128))
