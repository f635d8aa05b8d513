"""Storing a record's images so that all its fields line up with the primary one. Builds and Writers share this."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from packfmt.base.arrays import objects
from packfmt.base.errors import BadMediaError, MisalignedError, one_of
from packfmt.base.limits import MAX_VALUE_BYTES
from packfmt.codecs.encoding import FILE_TYPES, Encoded, encode_value
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.image.orientation import Size, turned_size, undoing
from packfmt.codecs.mask import resized_mask
from packfmt.fields import Schema, unaligned
from packfmt.transforms.arguments import interpolations_by_field
from packfmt.transforms.geometry import PointMap
from packfmt.writing.alignment import ANNOTATIONS, STORED, UPRIGHT, AlignmentCheck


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
        self.schema, self._primary = schema, schema.primary or ""
        self.keep_as_is = unaligned.checked_keep_as_is(keep_as_is, schema)
        self._fps, self._annotations, self._resizes_masks = fps, annotations, resizes_masks
        self._applies_exif = encoding.apply_exif
        # The primary image comes first, since the others depend on it.
        self.media = sorted(schema.media, key=lambda name: name != self._primary)
        images = [name for name, field in schema.media.items() if not (field.has_frames or field.holds_ids)]
        chosen = interpolations_by_field(interpolation or {}, images)
        self.encodings: dict[str, Encoding] = {}
        for name, field in schema.media.items():
            usual = field.default_interpolation(schema.media[self._primary]) or encoding.interpolation
            self.encodings[name] = replace(
                encoding,
                field=field,
                interpolation=chosen.get(name, usual),
                needs_16_bits=encoding.needs_16_bits and name == self._primary,
                needs_stored_pixels=annotations == STORED and name == self._primary,
            )
        self._alignment = AlignmentCheck(schema, annotations, encoding.apply_exif, columns or {})
        self.also_keep(self.keep_as_is)

    def also_keep(self, names: Iterable[str]) -> None:
        """Fields that stay as they are, such as those of a pack that is appended to."""
        self._alignment.leave_out(names)

    def sides_of(self, primary: Encoded) -> dict[str, Size]:
        """The size of the primary image's source, for each of ANNOTATIONS."""
        other = turned_size(primary.original_size, primary.exif)
        if self._applies_exif:
            return {UPRIGHT: primary.original_size, STORED: other}
        return {UPRIGHT: other, STORED: primary.original_size}

    def check_size(self, record: Mapping[str, Any]) -> None:
        """Before any value is copied. Raises ValueError."""
        if sum(field.size_of(record.get(name)) for name, field in self.schema.value_fields.items()) > MAX_VALUE_BYTES:
            raise ValueError("its fields, media apart, take more than the limit of 2 GiB")

    def encode(self, name: str, value: Any, spool_folder: str, row: Mapping[str, Any]) -> Encoded:
        """`row` has the primary image, unless this is it. Raises BadMediaError and MisalignedError."""
        field, encoding = self.schema.media[name], self.encodings[name]
        is_video_file = field.has_frames and isinstance(value, FILE_TYPES)  # it states its own rotation
        if name == self._primary or is_video_file:
            return encode_value(value, encoding, self._fps, spool_folder)
        primary = row[self._primary]
        if primary.exif != 1 and isinstance(value, Iterator):  # its frames may be needed twice
            value = list(value)
        encoded = encode_value(value, encoding, self._fps, spool_folder)
        orientation = self._orientation_beside(primary, name, encoded)
        if orientation != 1:
            encoded = encode_value(value, replace(encoding, assumed_orientation=orientation), self._fps, spool_folder)
        follows_resizing = self._resizes_masks and field.holds_ids and isinstance(primary, EncodedImage)
        if follows_resizing and isinstance(encoded, EncodedImage) and encoded.size == primary.original_size:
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
        """With its annotations on the stored image. `lie_on` is for labels that tell where those lie.

        All values of `row` are ready to store. Raises BadMediaError and MisalignedError.
        """
        if not self._primary:
            return row
        primary = row[self._primary]
        self._alignment.check(primary, row)
        names = [name for name in self.schema.annotations if row[name] is not None]
        for name in names:
            self._check_annotation(name, row)
        names = [name for name in names if row[name].size]
        if not names:
            return row
        orientation = self._orientation_for(primary, lie_on or self._annotations, names[0])
        if orientation == 1 and primary.size == primary.original_size:
            return row
        point_map, moved = PointMap.of_storing(orientation, primary.original_size, primary.size), dict(row)
        for name in names:
            values, _ = self.schema.annotations[name].warp(objects([row[name]]), point_map)
            moved[name] = values[0]
        return moved

    def _check_annotation(self, name: str, row: Mapping[str, Any]) -> None:
        annotation, count = self.schema.annotations[name], len(row[name])
        try:
            annotation.check(name, row[name])
        except ValueError as error:
            raise BadMediaError(str(error)) from error
        for companion in annotation.companions:
            rows = unaligned.value_of(self.schema.value_fields[companion], row[companion])
            if rows is not None and unaligned.row_count(rows) != count:
                raise BadMediaError(f"its companion {companion!r} must have a row for each of the {count} in {name!r}")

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

    def _orientation_beside(self, primary: Encoded, name: str, other: Encoded) -> int:
        """For a mask or a further image. One that has an orientation of its own follows that."""
        if primary.exif == 1 or other.exif != 1:
            return 1
        sides = self.sides_of(primary)
        if self.schema.media[
            name
        ].is_rgb:  # it may be a photo of its own, and only equal proportions speak against that
            may_lie_on_stored = unaligned.have_same_proportions(other.original_size, sides[STORED])
            return self._orientation_for(primary, self._annotations, name) if may_lie_on_stored else 1
        fitting = [lie_on for lie_on, size in sides.items() if _shape(size) == _shape(other.original_size)]
        told = fitting[0] if len(fitting) == 1 else None
        if told and self._annotations not in (None, told):
            raise BadMediaError(f"it has the sides of the {told} image, and annotations is {self._annotations!r}")
        return self._orientation_for(primary, told or self._annotations, name)


def _shape(size: Size) -> str:
    height, width = size
    if height == width:
        return "square"
    return "portrait" if height > width else "landscape"
