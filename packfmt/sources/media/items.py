"""The records to be of a folder or an archive."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from packfmt.base.text import quoted, some_of
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.codecs.video.ranges import WHOLE, Range
from packfmt.fields import Array, Boxes, DeclaredSchema, ValueField
from packfmt.format.report import Report
from packfmt.sources.files.tree import Entry, Tree

BOXES, BOX_LABEL, BOX_MASK = "boxes", "box_label", "box_mask"


@dataclass(slots=True)
class Item:
    """One record. Its own `files` are an image, a video file, or the frames of a burst with their `numbers`."""

    key: str
    files: Sequence[Entry]
    numbers: Sequence[int] = ()
    beside: dict[str, Sequence[Entry]] = field(default_factory=dict)
    """The files of each other field: one, or one for each frame."""
    values: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None
    """Why it is a bad file, if the listing shows that."""
    range: Range = WHOLE
    """Of a video file."""
    stated_size: tuple[int, int] | None = None
    """The height and width for which its boxes were drawn, if the labels say."""
    source_frames: int = 0
    """Of a burst, before a label list has cut it."""
    first_frame: int = 0
    """Among those."""
    frame_of_rows: Sequence[int] = ()
    """For each row of its values, if the label list gives those to frames."""

    @property
    def all_files(self) -> list[Entry]:
        return [*self.files, *chain.from_iterable(self.beside.values())]

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.all_files)

    def attach(self, name: str, found: Sequence[Entry], wanted: str) -> None:
        """Add a file to a field. `found` are those that fit what is `wanted`, and must be just one."""
        if len(found) == 1:
            self.beside[name] = [*self.beside.get(name, ()), *found]
        elif not self.problem:
            names = some_of(sorted(entry.name for entry in found))
            self.problem = f"{names} could each be its {wanted}" if found else f"it has no {wanted}"


Placing = Callable[[Item, Mapping[str, tuple[int, int]], str | None], tuple[dict[str, Any], str]]
"""From a file's upright and stored sides and --annotations: its item's values in pixels, and what they lie on."""


@dataclass
class Listing:
    """A layout's labels select the items, and give them values."""

    tree: Tree
    kind: str
    items: list[Item]
    report: Report
    understood: dict[str, str]
    primary: str
    """The name of the field that an item's own files make. Of the kind "files", items have none."""
    side_fields: DeclaredSchema = field(default_factory=dict)
    value_fields: DeclaredSchema = field(default_factory=dict)
    """For those of the items' values whose type is not to be inferred."""
    classes: tuple[str, ...] | None = None
    placing: Placing | None = None
    by_frame: Callable[[Item, EncodedVideo], dict[str, Any]] | None = None
    """Gives an item's values for each frame of its video. Raises BadMediaError."""
    unused: dict[Entry, str] = field(default_factory=dict)
    """The files that belong to no record, each with the reason."""
    typed_columns: Sequence[str] = ()
    """Those of a label list, which --types may name."""
    is_chosen: bool = False
    """Whether the user has said which files to take, so that they may be of several splits."""

    def leave_out(self, entries: Iterable[Entry], reason: str) -> None:
        self.unused |= dict.fromkeys(entries, reason)

    def use(self, entries: Iterable[Entry]) -> None:
        for entry in list(entries):
            self.unused.pop(entry, None)

    def where(self, at: int) -> str:
        return quoted(f"{self.tree.name}/{self.items[at].key}")


def object_fields(**companions: ValueField) -> DeclaredSchema:
    fields: DeclaredSchema = {BOX_LABEL: Array("int64", (None,)), **companions}
    return {BOXES: Boxes("xyxy", companions=list(fields)), **fields}
