"""The compiled core, which does a batch's work in one call and without the GIL. docs/architecture.md describes it.

`kernels` names the set of inner loops in use. It is None where the reference path serves: Pillow, simplejpeg and NumPy.
"""

import functools
import os
from pathlib import Path

from packfmt.base.errors import warn
from packfmt.base.text import quoted

kernels: str | None = None
_import_error: str | None = None
_choice = os.environ.get("PACKFMT_CORE") or "on"
is_turned_off = _choice.lower() == "off"
if _choice.lower() not in ("on", "off"):
    warn(f"PACKFMT_CORE must be on or off, not {_choice!r}. The compiled core stays on.")
if not is_turned_off:
    try:
        import packfmt.core._native as native
    except ImportError as error:
        _import_error = str(error)
    else:
        kernels = native.kernel_names()[0]

__all__ = ["baseline", "is_turned_off", "kernels", "native", "path", "remedy", "seek_table", "warn_if_missing"]


def path() -> str:
    return "core" if kernels else "plain"


def remedy() -> str:
    """For a missing core. Python that is started in a clone imports its sources, and not the installed package."""
    advice = "Install a C compiler and Python's headers, then install packfmt again with `pip install --no-cache-dir`."
    root = Path(__file__).parents[2]
    if (root / "setup.py").exists():
        return f"{advice} It is imported from its sources in {quoted(root)}, so add `-e .` and run that there."
    return advice


@functools.cache
def warn_if_missing() -> None:
    """Once in a process, and not if the reference path was asked for."""
    if _import_error:
        warn(
            f"packfmt's compiled core is missing ({_import_error}), so images load several times more slowly. "
            f"{remedy()} PACKFMT_CORE=off turns this warning off."
        )


def seek_table(file: bytes) -> bytes | None:
    """None unless the core has checked all of a JPEG. Empty if that is too small for a table."""
    return native.seek_table(file) if kernels else None


def baseline(file: bytes) -> bytes | None:
    """None unless the core can rewrite a progressive JPEG as a baseline one with the same coefficients."""
    return native.baseline(file) if kernels else None
