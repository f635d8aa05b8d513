"""The commands that change a pack's fields."""

from typing import Any

import click

import packfmt
from packfmt.base.text import quoted, some_of
from packfmt.building.keyed_rows import add_table

from .output import say


@click.group()
def fields() -> None:
    """Add, replace or drop fields, and rewrite nothing else.

    \b
    Examples:
      packfmt fields add train.pack scores.csv
      packfmt fields drop train.pack score
    """


@fields.command()
@click.argument("pack")
@click.argument("table")
@click.option("--replace", "may_replace", is_flag=True, help="Let fields that the pack has get new values.")
@click.option("--key", metavar="COLUMN", help="The column that names the records. [default: the one with their keys]")
@click.option("--types", metavar="NAME=TYPE,...", help="As for `packfmt build`, like the next six.")
@click.option("--classes", metavar="FILE", help="All the names of the labels, if the table has new ones.")
@click.option("--stack", metavar="NAME[=A,B,...]", multiple=True, help="Join numeric columns into one array.")
@click.option("--columns", metavar="A,B,...", help="The names of the columns, if the table has no header.")
@click.option("--delimiter", metavar="CHAR", help="[default: found]")
@click.option("--decimal", type=click.Choice([".", ","]), help="[default: found]")
@click.option("--encoding", metavar="NAME", help="[default: found]")
def add(pack: str, table: str, **options: Any) -> None:
    """Add the columns of a CSV, JSON or Parquet table, which has a row for each record's key.

    \b
    Examples:
      packfmt fields add train.pack scores.csv
      packfmt fields add train.pack labels.csv --replace
    """
    added = add_table(pack, table, **{name: value for name, value in options.items() if value not in (None, ())})
    say(f"{quoted(pack)} now has {added.schema}.", *added.notes)


@fields.command()
@click.argument("pack")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def drop(pack: str, names: tuple[str, ...]) -> None:
    """Take fields out of a pack.

    \b
    Example:
      packfmt fields drop train.pack score caption
    """
    packfmt.drop_fields(pack, names)
    say(f"Dropped {some_of(names, 20)} from {quoted(pack)}.")
    groups = packfmt.open(pack).info()["column_groups"]
    if left := [name for name in names if any(name in group["unused"] for group in groups)]:
        say(
            f"The files still hold the bytes of {some_of(left, 20)}, and so will a copy. "
            f"`packfmt merge {quoted(pack)} NEW` writes a pack without them."
        )
