"""Printing results and errors. Users' text is shown, never obeyed."""

import _thread
import contextlib
import io
import json
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import click

from packfmt import BadFilesError, PackError, UsageError
from packfmt.base.text import printable
from packfmt.base.urls import with_safe_urls

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Commands(click.Group):
    """Turns the library's errors into a message and an exit status."""

    def invoke(self, context: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings(), _no_interrupt_lost():
                warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
                return super().invoke(context)
        except click.UsageError as error:
            safe = with_safe_urls(error.message)
            if safe != error.message:
                raise click.UsageError(safe, error.ctx) from None
            raise
        except BadFilesError as error:
            complain(f"Error: {error}".partition("\n")[0], *(f"  {name}: {reason}" for name, reason in error.files))
        except PackError as error:
            complain(f"Error: {error}")
            context.exit(2 if isinstance(error, UsageError) else 1)
        except MemoryError:
            complain("Error: Out of memory. Use a lower --memory or --workers.")
        except KeyboardInterrupt:
            resumes = context.invoked_subcommand in ("build", "merge", "copy")
            complain("Interrupted. It goes on if you run the same command again." if resumes else "Interrupted.")
            context.exit(130)
        raise SystemExit(1)


@contextlib.contextmanager
def _no_interrupt_lost() -> Iterator[None]:
    """Python prints a Ctrl-C that falls into a finalizer, and goes on. It is sent again once that has ended."""
    usual = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, _thread.interrupt_main).start()
        else:
            usual(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual


def complain(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line), err=True)


def say(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line))


def say_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def say_rows(rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns. A heading that repeats is given once."""
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    for at, (heading, *cells) in enumerate(rows):
        heading = "" if at and rows[at - 1][0] == heading else heading
        say("".join(cell.ljust(width) for cell, width in zip([heading, *cells], widths, strict=True)).rstrip())
