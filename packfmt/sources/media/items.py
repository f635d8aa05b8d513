"""The records to be of a folder or an archive."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from packfmt.base.text import quoted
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
    unused: list[Entry] = field(default_factory=list)
    """The files that belong to no record."""
    typed_columns: Sequence[str] = ()
    """Those of a label list, which --types may name."""
    is_chosen: bool = False
    """Whether the user has said which files to take, so that they may be of several splits."""

    def left_out(self, entries: Sequence[Entry], reason: str) -> None:
        self.unused += entries
        self.report.ignored[reason] += len(entries)

    def where(self, at: int) -> str:
        return quoted(f"{self.tree.name}/{self.items[at].key}")


def object_fields(**companions: ValueField) -> DeclaredSchema:
    fields: DeclaredSchema = {BOX_LABEL: Array("int64", (None,)), **companions}
    return {BOXES: Boxes("xyxy", companions=list(fields)), **fields}
