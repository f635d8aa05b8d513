"""Encoding records so that all their fields line up with the primary image. Builds and Writers share this."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from packfmt.base.arrays import objects
from packfmt.base.errors import BadMediaError, MisalignedError, one_of
from packfmt.base.limits import MAX_VALUE_BYTES
from packfmt.codecs.encoding import FILE_TYPES, Encoded, encode_value
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.image.orientation import STEPS, Size, turned_size, undoing
from packfmt.codecs.runs import draw_masks
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.codecs.video.ranges import WHOLE, Range
from packfmt.fields import Image, ImageFiles, Schema, unaligned
from packfmt.fields.instance_masks import Runs, Shapes
from packfmt.format.series import encode_series
from packfmt.transforms.arguments import interpolations_by_field
from packfmt.transforms.geometry import Geometry
from packfmt.transforms.point_map import PointMap
from packfmt.writing.per_frame import follows_the_source, of_stored_frames, series_of

UPRIGHT, STORED = ANNOTATIONS = ("upright", "stored")
"""What annotations may lie on: a photo as viewers show it, or the pixels as its file stores them."""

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
        self.schema, self._primary = schema, schema.primary or ""
        self.keep_as_is = unaligned.checked_keep_as_is(keep_as_is, schema)
        self._fps, self._annotations, self._resizes_masks = fps, annotations, resizes_masks
        self._applies_exif = encoding.apply_exif
        changes = (encoding.max_side, encoding.short_side, encoding.quality, encoding.gop, encoding.crf, fps)
        self.keeps_images = all(change is None for change in changes)
        """Whether what is stored as its field says needs no encoding anew."""
        # The primary image and the first video come first, since the others depend on them.
        self.media = sorted(schema.media, key=lambda name: (name != self._primary, name != schema.clock))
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
                needs_grey=encoding.needs_grey and name == self._primary,
                needs_stored_pixels=annotations == STORED and name == self._primary,
            )
        self._plain = replace(encoding, field=Image(), needs_16_bits=False, needs_grey=False)
        self._with_files = {name: field for name, field in schema.items() if isinstance(field, ImageFiles)}
        self._plain_fields = unaligned.plain_fields(schema)
        self._columns = columns or {}
        self._not_by_frame: set[str] = set()
        self.also_keep(self.keep_as_is)

    def also_keep(self, names: Iterable[str]) -> None:
        """Fields that stay as they are, such as those of a pack that is appended to."""
        for name in names:
            self._plain_fields.pop(name, None)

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

    def encode(
        self, name: str, value: Any, spool_folder: str, row: Mapping[str, Any], wanted: Range = WHOLE
    ) -> Encoded:
        """`row` has the fields that come before it in `media`. Raises BadMediaError and MisalignedError."""
        field, clock = self.schema.media[name], row.get(self.schema.clock or "")
        if field.has_frames and isinstance(value, FILE_TYPES):  # it states its own rotation and times
            return encode_value(value, self.encodings[name], self._fps, spool_folder, wanted)
        if not (field.has_frames and isinstance(clock, EncodedVideo) and isinstance(value, Iterable)):
            return self._encode_in_line(name, value, spool_folder, row)
        frames = value if isinstance(value, Sized) or not field.per_frame else list(value)
        if not field.per_frame and not follows_the_source(frames, clock):
            return self._encode_in_line(name, frames, spool_folder, row)  # a video with a time of its own
        video = self._encode_in_line(name, of_stored_frames(frames, clock), spool_folder, row)
        assert isinstance(video, EncodedVideo)
        return replace(video, numbers=clock.numbers, times=clock.times, fps=clock.fps)

    def _encode_in_line(self, name: str, value: Any, spool_folder: str, row: Mapping[str, Any]) -> Encoded:
        """Resized and turned as the primary image is."""
        encoding = self.encodings[name]
        if name == self._primary:
            return encode_value(value, encoding, self._fps, spool_folder)
        primary = row[self._primary]
        if self._resizes_masks and (isinstance(primary, EncodedImage) or encoding.field.per_frame):
            encoding = replace(encoding, resizing={primary.original_size: primary.size})
        if primary.exif != 1 and isinstance(value, Iterator):  # its frames may be needed twice
            value = list(value)
        encoded = encode_value(value, encoding, self._fps, spool_folder)
        orientation = self._orientation_beside(primary, name, encoded)
        if orientation != 1:
            encoded = encode_value(value, replace(encoding, assumed_orientation=orientation), self._fps, spool_folder)
        return encoded

    def encode_all(self, record: Mapping[str, Any], spool_folder: str) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for name in self.media:
            row[name] = self.encode_named(name, record[name], spool_folder, row)
        return row

    def encode_named(self, name: str, value: Any, spool_folder: str, row: Mapping[str, Any]) -> Encoded:
        """Like `encode`, with the field's name in errors."""
        try:
            return self.encode(name, value, spool_folder, row)
        except BadMediaError as error:
            raise BadMediaError(f"{name!r}: {error}") from error

    def aligned(self, row: dict[str, Any], lie_on: str | None = None) -> dict[str, Any]:
        """With its annotations on the stored image. `lie_on` is for labels that tell where those lie.

        All values of `row` are ready to store. Raises BadMediaError and MisalignedError.
        """
        row = row | series_of(self.schema, row) | self._image_files(row)
        if self._primary:
            self._check_plain_fields(row)
            row |= self._annotations_of(row, lie_on or self._annotations)
        clock = row.get(self.schema.clock or "")
        fps = clock.fps if isinstance(clock, EncodedVideo) else self._fps or math.nan
        return row | {
            name: encode_series(self.schema.value_fields[name], row[name], fps) for name in self.schema.series
        }

    def _image_files(self, row: Mapping[str, Any]) -> dict[str, bytes]:
        """Shrunk or encoded anew, as the options ask."""
        stored = {}
        for name, field in self._with_files.items():
            if row.get(name) and not self.keeps_images:
                images = [encode_value(file, self._plain, None, "") for file in field.files_in(row[name])]
                stored[name] = field.stored_as([file for image in images for file in image.frames])
        return stored

    def _check_plain_fields(self, row: Mapping[str, Any]) -> None:
        primary, row = row[self._primary], {**row, **{name: row[name][0] for name in self.schema.series}}
        if primary.exif != 1:
            self._check_turning(primary, row)
        if primary.size != primary.original_size:
            self._check_resizing(primary, row)
        if isinstance(primary, EncodedVideo) and primary.source_frames >= _FEWEST_FRAMES:
            self._check_frames(primary, row)

    def _annotations_of(self, row: Mapping[str, Any], lie_on: str | None) -> dict[str, Any]:
        moved: dict[str, Any] = {}
        for name, field in self.schema.value_fields.items():
            if field.follows_the_image and field.per_frame:
                moved[name] = [self._annotation_in_frame(name, row, at, lie_on) for at in range(len(row[name]))]
            elif field.follows_the_image:
                moved[name] = self._annotation(name, row, lie_on)
        return moved

    def _annotation_in_frame(self, name: str, row: Mapping[str, Any], frame: int, lie_on: str | None) -> Any:
        try:
            return self._annotation(name, {**row, **{one: row[one][frame] for one in self.schema.series}}, lie_on)
        except BadMediaError as error:
            raise BadMediaError(f"in frame {frame}, {error}") from error

    def _annotation(self, name: str, row: Mapping[str, Any], lie_on: str | None) -> Any:
        if row[name] is None:
            return None
        if name in self.schema.annotations:
            self._check_annotation(name, row)
        return self._moved(name, row[name], row[self._primary], lie_on)

    def _moved(self, name: str, value: Any, primary: Encoded, lie_on: str | None) -> Any:
        """From the image's source to the image that readers give."""
        is_shapes = isinstance(value, Shapes)
        if not (len(value.masks) if is_shapes else value.size):
            return Runs(primary.size, []).to_bytes() if is_shapes else value
        if is_shapes and value.size and lie_on is None:
            fitting = [where for where, size in self.sides_of(primary).items() if size == value.size]
            lie_on = fitting[0] if len(fitting) == 1 else None
        orientation = self._orientation_for(primary, lie_on, name)
        source = turned_size(primary.original_size, orientation)
        stays = orientation == 1 and primary.size == source
        if stays and not is_shapes:
            return value
        geometry = replace(
            Geometry.whole(np.array([source])), turns=STEPS[[orientation]], own_sizes=np.array([primary.size])
        )
        if not is_shapes:
            point_map = replace(PointMap.of(np.array([source]), geometry), clips=False)
            return self.schema.annotations[name].warp(objects([value]), point_map)[0][0]
        try:
            runs = value.rasterised(source)
        except ValueError as error:
            raise BadMediaError(f"{name!r}: {error}") from error
        if stays:
            return runs.to_bytes()
        masks = np.empty((len(runs.texts), *primary.size), bool)
        draw_masks([runs], geometry, masks.view(np.uint8), np.arange(len(masks)))
        return Runs.of(masks).to_bytes()

    def _check_resizing(self, primary: Encoded, row: Mapping[str, Any]) -> None:
        if maps := [name for name in self._plain_fields if unaligned.has_sides(row.get(name), primary.original_size)]:
            raise unaligned.refusal(maps, unaligned.MAP, "its resizing")
        if names := unaligned.with_coordinates(self._plain_fields, row, self._columns, also_relative=False):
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
        maps = [name for name in self._plain_fields if unaligned.is_map(name, row.get(name), other_size)]
        if maps and other_size != primary.original_size:
            raise unaligned.refusal(maps, unaligned.MAP, change)
        if maps and lie_elsewhere:
            raise unaligned.refusal(maps, unaligned.MAP, change, other_way)
        names = unaligned.with_coordinates(self._plain_fields, row, self._columns, also_relative=True)
        if names and lie_elsewhere:
            raise unaligned.refusal(names, unaligned.COORDINATES, change, other_way)

    def _check_frames(self, video: EncodedVideo, row: Mapping[str, Any]) -> None:
        """Among many videos, one will have as many frames as an embedding has values. So all must agree."""
        for name, field in self._plain_fields.items():
            if field.per_frame or name in self._not_by_frame or row.get(name) is None:
                continue
            rows = unaligned.row_count(unaligned.value_of(field, row[name]))
            if rows not in (video.source_frames, video.source_frames - 1):  # or a row for each step between two
                self._not_by_frame.add(name)
            elif len(video.frames) not in (rows, video.source_frames):
                change = f"the choice of {len(video.frames):,} frames from {video.source_frames:,}"
                raise unaligned.refusal([name], unaligned.FRAME_ROWS, change)

    def _check_annotation(self, name: str, row: Mapping[str, Any]) -> None:
        annotation, count = self.schema.annotations[name], len(row[name])
        try:
            annotation.check(name, row[name])
        except ValueError as error:
            raise BadMediaError(str(error)) from error
        for companion in annotation.companions:
            if self.schema.value_fields[companion].row_count(row[companion]) not in (None, count):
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
        # It may be a photo of its own, and only equal proportions speak against that.
        if self.schema.media[name].is_rgb:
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
