"""The `packfmt` command: it parses, calls the library and prints."""

import click

import packfmt

from .changing import fields
from .inspecting import doctor, info, preview, verify
from .making import build, copy, extract, merge, repair
from .output import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(packfmt.__version__, prog_name="packfmt")
def main() -> None:
    """Pack a dataset, and train from it at the disk's streaming speed.

    The exit status is 0 when done, 1 for a problem with data or files, and 2 for wrong usage.

    \b
    Example:
      packfmt doctor photos/train
      packfmt build photos/train train.pack
    """


for command in (build, merge, fields, copy, info, preview, verify, repair, extract, doctor):
    main.add_command(command)
