"""Writes docs/reference.md from the docstrings. `make docs` runs it."""

import dataclasses
import importlib
import inspect
import re
import textwrap
from pathlib import Path

import packfmt
from packfmt.sources.options import Options
from packfmt_cli.making import build as build_command

PAGE = Path(__file__).parents[1] / "reference.md"
INTRODUCTION = """\
<!-- `make docs` writes this page from the docstrings. Change those, and not this file. -->

# Reference

These are the public names. Programs written against them keep working in later releases. Where a pack is taken, it may
be a `Pack`, a path or [a URL](storage.md). `copy`, `verify` and `repair` take only whole packs, and no subset. A size
is bytes, or a text such as `"512MiB"`.

A field may also be `int`, `float`, `bool`, `str` or `bytes`. Its `codec` is [`"tiles"`](pixels.md#tiles), `"h264"`
for a video, or one that your program has [registered](architecture.md). With `per_frame`, a record has
[such a value for each frame](time.md).
"""
SECTIONS = {
    "Making and keeping packs": ("building", "writing", "tools"),
    "Fields": ("fields",),
    "Reading and loading": ("reading", "loading"),
    "Crops, views and clips": ("transforms", "codecs"),
    "Errors": ("base",),
}
"""The parts of the package whose names each has."""
MODULES = ("packfmt.augment", "packfmt.torch", "packfmt.dali", "packfmt.doctor")
_WITH_METHODS = ("writing", "reading", "loading", "torch", "dali")
_FOR_OTHER_CODE = {"selection", "collate_fn", "sampler"}
_LONGEST_LINE = 100


def page():
    blocks, listed = [INTRODUCTION.strip()], set()
    values = {name: getattr(packfmt, name) for name in packfmt.__all__ if name != "augment"}
    for title, parts in SECTIONS.items():
        blocks.append(f"## {title}")
        for part in parts:
            for name in sorted(values, key=lambda name: (name[0].isupper(), name)):
                if _part_of(values[name]) == part:
                    blocks += _entry(name, values[name], listed)
    for module in map(importlib.import_module, MODULES):
        blocks += [f"## {module.__name__}", _text_of(module)]
        for name in module.__all__:
            blocks += _entry(name, getattr(module, name), listed)
    return "\n\n".join([*blocks, *_build_options()]) + "\n"


def _part_of(value):
    return value.__module__.split(".")[1]


def _entry(name, value, listed):
    """A method that several classes share is described once, and then only named."""
    blocks, named = [f"### {name}"], []
    if not (inspect.isclass(value) and issubclass(value, Exception | bytes | packfmt.Pack)):
        blocks.append(f"```py\n{_call_of(name, value, _LONGEST_LINE)}\n```")
    blocks.append(_text_of(value))
    if inspect.isclass(value) and _part_of(value) in _WITH_METHODS:
        for member_name, member in inspect.getmembers(value):
            function = getattr(member, "fget", None) or getattr(member, "func", member)
            is_own = str(getattr(function, "__module__", "")).startswith("packfmt") and inspect.getdoc(function)
            if is_own and not member_name.startswith("_") and member_name not in _FOR_OTHER_CODE:
                call = _call_of(member_name, member) if callable(member) else member_name
                if function in listed:
                    named.append(f"`{member_name}`")
                else:
                    blocks.append(f"**`{call}`**: {_text_of(function)}")
                listed.add(function)
    return [*blocks, f"It also has {', '.join(named)}, as above."] if named else blocks


def _call_of(name, value, width=None):
    parameters = [one for one in inspect.signature(value).parameters.values() if one.name != "self"]
    text = str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters]))
    text = name + text.replace("'", '"').replace(repr(4 / 3), "4 / 3")
    if width is None:
        return text
    lines = textwrap.wrap(re.sub(r"(?<!,) ", "\0", text), width, subsequent_indent="    ")  # breaks only after commas
    return "\n".join(lines).replace("\0", " ")


def _text_of(value):
    """Indented paragraphs are code, and the arguments become a table."""
    if not inspect.getdoc(value):
        raise ValueError(f"{value} has no docstring.")
    text, _, arguments = inspect.getdoc(value).partition("\n\nArgs:\n")
    paragraphs = [f"```py\n{textwrap.dedent(one)}\n```" if one[0] == " " else one for one in text.split("\n\n")]
    if arguments:
        rows = re.findall(r"^    (\S.*?): (.*)", arguments.replace("\n        ", " "), re.M)
        rows = [(re.sub(r"\w+", r"`\g<0>`", names), meaning[0].upper() + meaning[1:]) for names, meaning in rows]
        paragraphs.append(_table(("Argument", "Meaning"), rows))
    return "\n\n".join(paragraphs)


def _build_options():
    helps = {option.name: option.help for option in build_command.params if hasattr(option, "help")}
    helps |= {"schema": "The fields of a Python dataset.", "convert": "Gives the record for a Python dataset's item."}
    rows = [(f"`{field.name}`", helps[field.name]) for field in dataclasses.fields(Options)]
    rows = [(name, re.sub(r"\[(.*)\]", r"(\1)", text).replace("*", r"\*")) for name, text in rows]
    return ["## Options of a build", _text_of(Options), _table(("Option", "Meaning"), rows)]


def _table(headings, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


if __name__ == "__main__":
    PAGE.write_text(page())
