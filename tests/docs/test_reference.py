"""docs/reference.md has every public name, with its real arguments."""

import dataclasses
import importlib
import inspect

import pytest
from helpers import REPOSITORY

import packfmt
from packfmt.sources.options import Options

PAGE = REPOSITORY / "docs/reference.md"


def call_of(name, value):
    signature = inspect.signature(value)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return name + str(inspect.Signature(bare)).replace("'", '"').replace("1.3333333333333333", "4 / 3")


@pytest.mark.parametrize("module", ["packfmt", "packfmt.augment", "packfmt.torch", "packfmt.dali", "packfmt.doctor"])
def test_each_public_name_is_listed(module):
    if module in ("packfmt.torch", "packfmt.dali"):
        pytest.importorskip("nvidia.dali" if module == "packfmt.dali" else "torch")
    section = PAGE.read_text().partition(f"## {module}\n")[2].partition("\n## ")[0]
    values = vars(importlib.import_module(module))
    for name in values["__all__"]:
        is_called = callable(values[name]) and not name.endswith(("Error", "Warning", "Pack", "Stream"))
        assert f"`{call_of(name, values[name]) if is_called else name}`" in section


def test_methods_and_a_builds_options_are_listed():
    names = [field.name for field in dataclasses.fields(Options)]
    for kind in (packfmt.Pack, packfmt.Loader, packfmt.Writer, packfmt.FieldWriter):
        members = {name: getattr(kind, name) for name in dir(kind) if name[0] != "_" and name != "selection"}
        names += [call_of(name, value) if callable(value) else name for name, value in members.items()]
    assert [name for name in names if f"`{name}`" not in PAGE.read_text()] == []
