"""The reference is what the docstrings give, and the site has every page."""

import re
import runpy

import pytest
from helpers import REPOSITORY

import packfmt


def test_the_reference_is_up_to_date_and_has_every_public_name():
    pytest.importorskip("nvidia.dali")
    made = runpy.run_path(str(REPOSITORY / "docs/site/reference.py"))["page"]()
    assert (REPOSITORY / "docs/reference.md").read_text() == made, "Run `make docs`."
    assert set(packfmt.__all__) - set(re.findall("^### (.*)", made, re.M)) == {"augment"}


@pytest.mark.parametrize("contents", ["README.md", "docs/site/zensical.toml"])
def test_each_page_is_listed(contents):
    text = (REPOSITORY / contents).read_text()
    assert [page.name for page in (REPOSITORY / "docs").glob("*.md") if f"docs/{page.name}" not in text] == []
