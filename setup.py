"""The compiled core. Everything else is in pyproject.toml."""

import os
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

# Buffers joined the stable ABI in 3.11, and free-threaded Python has none.
is_stable = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")

core = Extension(
    "packfmt.core._native",
    sorted(glob("packfmt/core/**/*.c", recursive=True)),
    depends=sorted(glob("packfmt/core/**/*.h", recursive=True)),
    include_dirs=["packfmt/core"],
    libraries=["m"],
    # Without contraction, every CPU rounds the filters' weights alike.
    extra_compile_args=["-std=c11", "-O3", "-ffp-contract=off", "-fvisibility=hidden"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if is_stable else [],
    py_limited_api=is_stable,
    optional="CIBUILDWHEEL" not in os.environ,  # without a compiler, the reference path serves
)
setup(ext_modules=[core], options={"bdist_wheel": {"py_limited_api": "cp311"}} if is_stable else {})
