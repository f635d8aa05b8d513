"""The advice where the compiled core cannot be imported."""

import os
import shutil

import pytest
from helpers import REPOSITORY, run_python

LOAD = "import sys, packfmt; list(packfmt.Loader(sys.argv[1], 8, crop=packfmt.CenterCrop(8)))"


@pytest.mark.parametrize("is_clone", [True, False])
def test_the_remedy_fits_the_place_that_packfmt_is_imported_from(tmp_path, photo_pack, is_clone):
    shutil.copytree(REPOSITORY / "packfmt", tmp_path / "packfmt", ignore=shutil.ignore_patterns("*.so"))
    if is_clone:
        shutil.copy(REPOSITORY / "setup.py", tmp_path)
    output = run_python(
        "-c", LOAD, photo_pack.path, with_errors=True, cwd=tmp_path, env=os.environ | {"PACKFMT_CORE": "on"}
    )
    assert "compiled core is missing" in output
    assert ("pip install -e ." in output, "--no-cache-dir" in output) == (is_clone, not is_clone)
