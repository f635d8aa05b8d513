"""Storing a record's pictures so that all its fields line up with the first. Builds and Writers share this."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from packfmt.base.errors import BadMediaError, MisalignedError, one_of
from packfmt.codecs.image.encode import Encoding, Picture
from packfmt.codecs.image.orientation import Size, turned_size, undoing
from packfmt.codecs.mask import resized_mask
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.format.schema import Image, Mask, Schema, default_interpolation, is_media, is_rgb, lead_picture
from packfmt.transforms import unaligned
from packfmt.transforms.arguments import interpolations_by_field
from packfmt.writing.coordinates import coordinate_fields, stored_coordinates
from packfmt.writing.media_values import prepared

UPRIGHT, STORED = ANNOTATIONS = ("upright", "stored")
"""What annotations may lie on: a photo as viewers show it, or the pixels as its file stores them."""

Encoded = Picture | EncodedVideo

_FEWEST_FRAMES = 4  # as many rows as fewer frames would be no evidence


class RecordEncoder:
    """Any threads may use it. `columns` names those from which an array was stacked."""

    def __init__(
        self,
        schema: Schema,
        encoding: Encoding,
        *,
        fps: float | None,
        annotations: str | None,
        interpolation: Mapping[str, Any] | None,
        keep_as_is: Iterable[str] | None,
        resizes_masks: bool,
        columns: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        if annotations is not None:
            one_of("annotations", annotations, ANNOTATIONS)
        self.schema, self.lead = schema, lead_picture(schema)
        self.keep_as_is = unaligned.checked_keep_as_is(keep_as_is, schema)
        self._fps, self._annotations, self._resizes_masks = fps, annotations, resizes_masks
        self._applies_exif, self._columns = encoding.apply_exif, columns or {}
        # The first picture comes first, since the others depend on it.
        self.media = sorted((name for name in schema if is_media(schema[name])), key=lambda name: name != self.lead)
        images = [name for name, field in schema.items() if isinstance(field, Image)]
        chosen = interpolations_by_field(interpolation or {}, images)
        self._encodings = {
            name: replace(
                encoding,
                interpolation=chosen.get(name) or default_interpolation(schema, name) or encoding.interpolation,
                needs_16_bits=encoding.needs_16_bits and name == self.lead,
            )
            for name in self.media
        }
        self._coordinates = coordinate_fields(schema)
        self._plain = unaligned.plain_fields(schema, self.keep_as_is)
        self._not_by_frame: set[str] = set()

    def also_keep(self, names: Iterable[str]) -> None:
        """The fields that a pack which is appended to keeps as they are."""
        self._plain = unaligned.plain_fields(self._plain, set(names))

    def sides_of(self, lead: Encoded) -> dict[str, Size]:
        """The size of the first picture's source, for each of ANNOTATIONS."""
        other = turned_size(lead.original_size, lead.exif)
        sizes = (lead.original_size, other) if self._applies_exif else (other, lead.original_size)
        return dict(zip(ANNOTATIONS, sizes, strict=True))

    def encode(self, name: str, value: Any, spool_folder: str, row: Mapping[str, Any]) -> Encoded:
        """`row` has the first picture, unless this is it. Raises BadMediaError and MisalignedError."""
        field, encoding = self.schema[name], self._encodings[name]
        encoded = prepared(field, value, spool_folder, encoding, self._fps)
        if name == self.lead or not isinstance(encoded, Picture):
            return encoded
        lead = row[self.lead or ""]
        orientation = self._orientation_beside(lead, name, encoded)
        if orientation != 1:
            encoded = prepared(field, value, spool_folder, replace(encoding, assumed_orientation=orientation), None)
        follows_resizing = self._resizes_masks and isinstance(field, Mask) and isinstance(lead, Picture)
        if follows_resizing and isinstance(encoded, Picture) and encoded.size == lead.original_size != lead.size:
            return resized_mask(encoded, lead.size)
        return encoded

    def encode_all(self, record: Mapping[str, Any], spool_folder: str) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for name in self.media:
            try:
                row[name] = self.encode(name, record[name], spool_folder, row)
            except BadMediaError as error:
                raise BadMediaError(f"{name!r}: {error}") from error
        return row

    def aligned(self, row: dict[str, Any], lie_on: str | None = None) -> dict[str, Any]:
        """With its boxes and keypoints on the stored picture. `lie_on` is for labels that tell where those lie.

        All values of `row` are ready to store. Raises BadMediaError and MisalignedError.
        """
        if self.lead is None:
            return row
        lead = row[self.lead]
        if self._plain:
            self._check_plain_fields(lead, row)
        if not self._coordinates:
            return row
        given = [name for name in self._coordinates if row[name] is not None and row[name].size]
        orientation = self._orientation_for(lead, lie_on or self._annotations, given[0]) if given else 1
        try:
            return row | stored_coordinates(self.schema, row, orientation)
        except ValueError as error:
            raise BadMediaError(str(error)) from error

    def _orientation_for(self, lead: Encoded, lie_on: str | None, name: str) -> int:
        """What takes an annotation to the picture that readers give."""
        if lead.exif == 1:
            return 1
        if not self._applies_exif:
            return undoing(lead.exif) if lie_on == UPRIGHT else 1
        if lie_on is None:
            raise MisalignedError(
                f"Its picture is turned by the EXIF orientation {lead.exif}, and nothing tells whether {name!r} lies "
                "on the upright picture or on the pixels as the file stores them. Give --annotations upright or "
                '--annotations stored, which in Python is annotations="upright" or "stored".'
            )
        return lead.exif if lie_on == STORED else 1

    def _orientation_beside(self, lead: Encoded, name: str, picture: Picture) -> int:
        """For a mask or a further image. One that has an orientation of its own follows that."""
        if lead.exif == 1 or picture.exif != 1:
            return 1
        sides = self.sides_of(lead)
        if is_rgb(self.schema[name]):  # it may be a photo of its own, whose proportions tell nothing
            may_lie_on_lead = picture.original_size == sides[STORED]
            return self._orientation_for(lead, self._annotations, name) if may_lie_on_lead else 1
        fitting = [lie_on for lie_on, size in sides.items() if _shape(size) == _shape(picture.original_size)]
        told = fitting[0] if len(fitting) == 1 else None
        if told and self._annotations not in (None, told):
            raise BadMediaError(f"it has the sides of the {told} picture, and annotations is {self._annotations!r}")
        return self._orientation_for(lead, told or self._annotations, name)

    def _check_plain_fields(self, lead: Encoded, row: Mapping[str, Any]) -> None:
        if lead.exif != 1:
            self._check_turning(lead, row)
        if lead.size != lead.original_size:
            if names := [name for name in self._plain if unaligned.has_sides(row.get(name), lead.original_size)]:
                raise unaligned.refusal(names, unaligned.MAP, "its resizing")
            if names := unaligned.with_coordinates(self._plain, row, self._columns, also_relative=False):
                raise unaligned.refusal(names, unaligned.COORDINATES, "the picture's resizing")
        if isinstance(lead, EncodedVideo) and lead.source_frames >= _FEWEST_FRAMES:
            self._check_frames(lead, row)

    def _check_turning(self, lead: Encoded, row: Mapping[str, Any]) -> None:
        right = UPRIGHT if self._applies_exif else STORED
        lie_elsewhere = self._annotations != right if self._annotations else self._applies_exif
        other_size = turned_size(lead.original_size, lead.exif)
        change = f"the picture's turn by the EXIF orientation {lead.exif}"
        other_way = f" If they lie on the {right} picture, give --annotations {right}." * (not self._annotations)
        maps = [name for name in self._plain if unaligned.is_map(name, row.get(name), other_size)]
        if maps and other_size != lead.original_size:
            raise unaligned.refusal(maps, unaligned.MAP, change)
        if maps and lie_elsewhere:
            raise unaligned.refusal(maps, unaligned.MAP, change, other_way)
        names = unaligned.with_coordinates(self._plain, row, self._columns, also_relative=True)
        if names and lie_elsewhere:
            raise unaligned.refusal(names, unaligned.COORDINATES, change, other_way)

    def _check_frames(self, video: EncodedVideo, row: Mapping[str, Any]) -> None:
        """Among many videos, one will have as many frames as an embedding has values. So all must agree."""
        for name, field in self._plain.items():
            if name in self._not_by_frame or row.get(name) is None:
                continue
            rows = unaligned.row_count(field, row[name])
            if rows not in (video.source_frames, video.source_frames - 1):  # or a row for each step between two
                self._not_by_frame.add(name)
            elif len(video.frames) not in (rows, video.source_frames):
                change = f"the choice of {len(video.frames):,} frames from {video.source_frames:,}"
                raise unaligned.refusal([name], unaligned.FRAME_ROWS, change)


def _shape(size: Size) -> str:
    height, width = size
    return "square" if height == width else "portrait" if height > width else "landscape"
