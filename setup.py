"""The compiled core. Everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

core = Extension(
    "packfmt.core._native",
    sorted(glob("packfmt/core/**/*.c", recursive=True)),
    depends=sorted(glob("packfmt/core/**/*.h", recursive=True)),
    include_dirs=["packfmt/core"],
    libraries=["m"],
    # Without contraction, every CPU rounds the filters' weights alike.
    extra_compile_args=["-std=c11", "-O3", "-ffp-contract=off", "-fvisibility=hidden"],
    optional=True,  # without a compiler, the plain path serves
)
setup(ext_modules=[core])
