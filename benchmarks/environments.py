"""An environment of its own for each peer, so that none changes the project's or another's packages."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent

# Each list is one `pip install`. Readers that are not named here need only what the tests need.
INSTALLS = {
    "webdataset": [["webdataset"]],
    "litdata": [["litdata==0.2.76"]],  # 0.2.78 reads several times slower
    "mosaic": [["mosaicml-streaming"]],
    "arrayrecord": [["array-record"]],
    "torchcodec": [["torchcodec"]],
    "gulpio": [["gulpio2"]],
    "ffcv": [["setuptools", "wheel", "numba", "opencv-python-headless"], ["--no-build-isolation", "ffcv"]],
    "spdl": [["spdl"]],
    "turboloader": [["turboloader"]],
    "ferroload": [["ferroload"]],
    "lance": [["pylance"]],
    "py-spy": [["py-spy"]],
}


def python_for(reader: str, work: Path) -> str:
    """Installs the peer from PyPI on first use. torch and DALI, 6 GB together, are shared read-only."""
    if reader not in INSTALLS:
        return sys.executable
    folder = work / "environments" / reader
    python = str(folder / "bin" / "python")
    if not (folder / "ready").exists():
        print(f"Installing {reader}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        (next(folder.glob("lib/python*/site-packages")) / "shared.pth").write_text(sysconfig.get_path("purelib"))
        for arguments in INSTALLS[reader]:
            subprocess.run([python, "-m", "pip", "install", *arguments], check=True, capture_output=True, text=True)
        (folder / "ready").touch()
    return python
