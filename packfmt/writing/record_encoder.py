"""Storing a record's images so that all its fields line up with the first. Builds and Writers share this."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from packfmt.base.errors import BadMediaError, MisalignedError, one_of
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.image.orientation import Size, turned_size, undoing
from packfmt.codecs.mask import resized_mask
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.format.schema import Image, Mask, Schema, default_interpolation, is_media, is_rgb, primary_image
from packfmt.transforms import unaligned
from packfmt.transforms.arguments import interpolations_by_field
from packfmt.writing.coordinates import coordinate_fields, stored_coordinates
from packfmt.writing.media_values import prepared

UPRIGHT, STORED = ANNOTATIONS = ("upright", "stored")
"""What annotations may lie on: a photo as viewers show it, or the pixels as its file stores them."""

Encoded = EncodedImage | EncodedVideo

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
        self.schema, self.primary = schema, primary_image(schema)
        self.keep_as_is = unaligned.checked_keep_as_is(keep_as_is, schema)
        self._fps, self._annotations, self._resizes_masks = fps, annotations, resizes_masks
        self._applies_exif, self._columns = encoding.apply_exif, columns or {}
        # The first image comes first, since the others depend on it.
        self.media = sorted((name for name in schema if is_media(schema[name])), key=lambda name: name != self.primary)
        images = [name for name, field in schema.items() if isinstance(field, Image)]
        chosen = interpolations_by_field(interpolation or {}, images)
        self._encodings = {
            name: replace(
                encoding,
                interpolation=chosen.get(name) or default_interpolation(schema, name) or encoding.interpolation,
                needs_16_bits=encoding.needs_16_bits and name == self.primary,
            )
            for name in self.media
        }
        self._coordinates = coordinate_fields(schema)
        self._plain = unaligned.plain_fields(schema, self.keep_as_is)
        self._not_by_frame: set[str] = set()

    def also_keep(self, names: Iterable[str]) -> None:
        """The fields that a pack which is appended to keeps as they are."""
        self._plain = unaligned.plain_fields(self._plain, set(names))

    def sides_of(self, primary: Encoded) -> dict[str, Size]:
        """The size of the first image's source, for each of ANNOTATIONS."""
        other = turned_size(primary.original_size, primary.exif)
        sizes = (primary.original_size, other) if self._applies_exif else (other, primary.original_size)
        return dict(zip(ANNOTATIONS, sizes, strict=True))

    def encode(self, name: str, value: Any, spool_folder: str, row: Mapping[str, Any]) -> Encoded:
        """`row` has the first image, unless this is it. Raises BadMediaError and MisalignedError."""
        field, encoding = self.schema[name], self._encodings[name]
        encoded = prepared(field, value, spool_folder, encoding, self._fps)
        if name == self.primary or not isinstance(encoded, EncodedImage):
            return encoded
        primary = row[self.primary or ""]
        orientation = self._orientation_beside(primary, name, encoded)
        if orientation != 1:
            encoded = prepared(field, value, spool_folder, replace(encoding, assumed_orientation=orientation), None)
        follows_resizing = self._resizes_masks and isinstance(field, Mask) and isinstance(primary, EncodedImage)
        if (
            follows_resizing
            and isinstance(encoded, EncodedImage)
            and encoded.size == primary.original_size != primary.size
        ):
            return resized_mask(encoded, primary.size)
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
        """With its boxes and keypoints on the stored image. `lie_on` is for labels that tell where those lie.

        All values of `row` are ready to store. Raises BadMediaError and MisalignedError.
        """
        if self.primary is None:
            return row
        primary = row[self.primary]
        if self._plain:
            self._check_plain_fields(primary, row)
        if not self._coordinates:
            return row
        given = [name for name in self._coordinates if row[name] is not None and row[name].size]
        orientation = self._orientation_for(primary, lie_on or self._annotations, given[0]) if given else 1
        try:
            return row | stored_coordinates(self.schema, row, orientation)
        except ValueError as error:
            raise BadMediaError(str(error)) from error

    def _orientation_for(self, primary: Encoded, lie_on: str | None, name: str) -> int:
        """What takes an annotation to the image that readers give."""
        if primary.exif == 1:
            return 1
        if not self._applies_exif:
            return undoing(primary.exif) if lie_on == UPRIGHT else 1
        if lie_on is None:
            raise MisalignedError(
                f"Its image is turned by the EXIF orientation {primary.exif}, and nothing tells whether {name!r} lies "
                "on the upright image or on the pixels as the file stores them. Give --annotations upright or "
                '--annotations stored, which in Python is annotations="upright" or "stored".'
            )
        return primary.exif if lie_on == STORED else 1

    def _orientation_beside(self, primary: Encoded, name: str, image: EncodedImage) -> int:
        """For a mask or a further image. One that has an orientation of its own follows that."""
        if primary.exif == 1 or image.exif != 1:
            return 1
        sides = self.sides_of(primary)
        if is_rgb(self.schema[name]):  # it may be a photo of its own, whose proportions tell nothing
            may_lie_on_primary = image.original_size == sides[STORED]
            return self._orientation_for(primary, self._annotations, name) if may_lie_on_primary else 1
        fitting = [lie_on for lie_on, size in sides.items() if _shape(size) == _shape(image.original_size)]
        told = fitting[0] if len(fitting) == 1 else None
        if told and self._annotations not in (None, told):
            raise BadMediaError(f"it has the sides of the {told} image, and annotations is {self._annotations!r}")
        return self._orientation_for(primary, told or self._annotations, name)

    def _check_plain_fields(self, primary: Encoded, row: Mapping[str, Any]) -> None:
        if primary.exif != 1:
            self._check_turning(primary, row)
        if primary.size != primary.original_size:
            if names := [name for name in self._plain if unaligned.has_sides(row.get(name), primary.original_size)]:
                raise unaligned.refusal(names, unaligned.MAP, "its resizing")
            if names := unaligned.with_coordinates(self._plain, row, self._columns, also_relative=False):
                raise unaligned.refusal(names, unaligned.COORDINATES, "the image's resizing")
        if isinstance(primary, EncodedVideo) and primary.source_frames >= _FEWEST_FRAMES:
            self._check_frames(primary, row)

    def _check_turning(self, primary: Encoded, row: Mapping[str, Any]) -> None:
        right = UPRIGHT if self._applies_exif else STORED
        lie_elsewhere = self._annotations != right if self._annotations else self._applies_exif
        other_size = turned_size(primary.original_size, primary.exif)
        change = f"the image's turn by the EXIF orientation {primary.exif}"
        other_way = f" If they lie on the {right} image, give --annotations {right}." * (not self._annotations)
        maps = [name for name in self._plain if unaligned.is_map(name, row.get(name), other_size)]
        if maps and other_size != primary.original_size:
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
