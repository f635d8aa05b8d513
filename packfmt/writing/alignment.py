"""Refusing to store an image in a way that would leave one of its record's plain fields out of line with it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from packfmt.codecs.encoding import Encoded
from packfmt.codecs.image.orientation import turned_size
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.fields import Schema, unaligned

UPRIGHT, STORED = ANNOTATIONS = ("upright", "stored")
"""What annotations may lie on: a photo as viewers show it, or the pixels as its file stores them."""

_FEWEST_FRAMES = 4  # as many rows as fewer frames would be no evidence


class AlignmentCheck:
    """`columns` names those from which an array was stacked."""

    def __init__(
        self, schema: Schema, annotations: str | None, applies_exif: bool, columns: Mapping[str, Sequence[str]]
    ) -> None:
        self._fields = unaligned.plain_fields(schema)
        self._annotations, self._applies_exif, self._columns = annotations, applies_exif, columns
        self._not_by_frame: set[str] = set()

    def leave_out(self, names: Iterable[str]) -> None:
        for name in names:
            self._fields.pop(name, None)

    def check(self, primary: Encoded, row: Mapping[str, Any]) -> None:
        """Raises MisalignedError."""
        if primary.exif != 1:
            self._check_turning(primary, row)
        if primary.size != primary.original_size:
            self._check_resizing(primary, row)
        if isinstance(primary, EncodedVideo) and primary.source_frames >= _FEWEST_FRAMES:
            self._check_frames(primary, row)

    def _check_resizing(self, primary: Encoded, row: Mapping[str, Any]) -> None:
        if maps := [name for name in self._fields if unaligned.has_sides(row.get(name), primary.original_size)]:
            raise unaligned.refusal(maps, unaligned.MAP, "its resizing")
        if names := unaligned.with_coordinates(self._fields, row, self._columns, also_relative=False):
            raise unaligned.refusal(names, unaligned.COORDINATES, "the image's resizing")

    def _check_turning(self, primary: Encoded, row: Mapping[str, Any]) -> None:
        delivered = UPRIGHT if self._applies_exif else STORED
        if self._annotations:
            lie_elsewhere, other_way = self._annotations != delivered, ""
        else:
            lie_elsewhere = self._applies_exif
            other_way = f" If they lie on the {delivered} image, give --annotations {delivered}."
        other_size = turned_size(primary.original_size, primary.exif)
        change = f"the image's turn by the EXIF orientation {primary.exif}"
        maps = [name for name in self._fields if unaligned.is_map(name, row.get(name), other_size)]
        if maps and other_size != primary.original_size:
            raise unaligned.refusal(maps, unaligned.MAP, change)
        if maps and lie_elsewhere:
            raise unaligned.refusal(maps, unaligned.MAP, change, other_way)
        names = unaligned.with_coordinates(self._fields, row, self._columns, also_relative=True)
        if names and lie_elsewhere:
            raise unaligned.refusal(names, unaligned.COORDINATES, change, other_way)

    def _check_frames(self, video: EncodedVideo, row: Mapping[str, Any]) -> None:
        """Among many videos, one will have as many frames as an embedding has values. So all must agree."""
        for name, field in self._fields.items():
            if name in self._not_by_frame or row.get(name) is None:
                continue
            rows = unaligned.row_count(unaligned.value_of(field, row[name]))
            if rows not in (video.source_frames, video.source_frames - 1):  # or a row for each step between two
                self._not_by_frame.add(name)
            elif len(video.frames) not in (rows, video.source_frames):
                change = f"the choice of {len(video.frames):,} frames from {video.source_frames:,}"
                raise unaligned.refusal([name], unaligned.FRAME_ROWS, change)
