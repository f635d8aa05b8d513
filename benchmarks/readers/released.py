"""packfmt 1.0, which its own environment holds."""

import os
import sys

sys.path.remove(os.getcwd())  # or the checkout's packfmt would be found first

import packfmt
from benchmarks.readers.packfmt import build, read

assert packfmt.__file__.startswith(sys.prefix)
__all__ = ["build", "read", "write"]


def write(source, destination, **options):
    packfmt.build(source, destination, **options)
