"""How long jobs tell what they are doing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from packfmt.base.errors import warn
from packfmt.base.text import printable

_SECONDS_BETWEEN_LINES = 30


class Progress:
    """Shows nothing, and turns notes into warnings."""

    def stage(self, name: str, total: int | None = None, done: int = 0) -> None:
        """Start a stage of `total` steps."""

    def advance(self, steps: int, size: int = 0) -> None:
        """Count finished steps, and the bytes that they read."""

    def note(self, text: str) -> None:
        warn(text)


class Quiet(Progress):
    def note(self, text: str) -> None:
        pass


class Bar(Progress):
    """A bar with rate and time left on standard error. In a log it is a line now and then."""

    def __init__(self) -> None:
        from rich import console, progress

        self._console = console.Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = ("{task.description}", progress.BarColumn(), progress.MofNCompleteColumn(), "{task.fields[pace]}")
        self.live = progress.Progress(
            *columns, console=self._console, transient=True, disable=not self._console.is_interactive
        )
        self.stage("")

    def stage(self, name: str, total: int | None = None, done: int = 0) -> None:
        for task in self.live.task_ids:
            self.live.remove_task(task)
        self._task = self.live.add_task(name, total=total, completed=done, visible=bool(name), pace="")
        self._name, self._total, self._first = name, total or 0, done
        self._steps = self._size = 0
        self._started = self._logged = time.monotonic()

    def advance(self, steps: int, size: int = 0) -> None:
        self._steps += steps
        self._size += size
        now = time.monotonic()
        seconds = max(now - self._started, 1e-3)
        done = self._first + self._steps
        pace = f"{self._steps / seconds:,.0f}/s" + (f", {self._size / seconds / 1e6:.1f} MB/s" if self._size else "")
        if self._total and self._steps:
            left = round((self._total - done) * seconds / self._steps)
            pace += f", {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
        self.live.update(self._task, completed=done, pace=pace)
        if self.live.disable and now - self._logged > _SECONDS_BETWEEN_LINES:
            self._logged = now
            self._console.print(f"{self._name} {done:,}{f' of {self._total:,}' if self._total else ''}: {pace}")

    def note(self, text: str) -> None:
        self._console.print("Note: " + printable(text))


@contextmanager
def progress_display(progress: bool) -> Iterator[Progress]:
    if progress:
        bar = Bar()
        with nullcontext() if bar.live.disable else bar.live:
            yield bar
    else:
        yield Progress()
