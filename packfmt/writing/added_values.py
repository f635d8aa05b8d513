"""Encoding the values of added fields so that they line up with what the records hold already."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, one_of
from packfmt.base.text import quoted
from packfmt.codecs.encoding import Encoded
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.fields import Schema
from packfmt.format.layout import FRAME_ARRAYS
from packfmt.format.records import Records
from packfmt.reading.pack import Pack
from packfmt.reading.selection import Selection
from packfmt.reading.stored import StoredPack
from packfmt.writing.changes import Change
from packfmt.writing.record_encoder import RecordEncoder
from packfmt.writing.validator import Validator, check_media_options


class AddedValues:
    """The keywords are those of FieldWriter."""

    def __init__(
        self,
        pack: StoredPack,
        change: Change,
        *,
        coordinates: str | None = None,
        quality: int | None = None,
        fps: float | None = None,
        gop: int | None = None,
        crf: int | None = None,
    ) -> None:
        assert change.added is not None
        self._selection, self._added, self._classes = Selection((pack,), None), change.added, change.classes
        self._others = _fields_to_fit(change.schema, change.added)
        self._are_of_the_source = self._lie_on_the_source(coordinates, change.schema.primary)
        encoding = Encoding(quality=quality, gop=gop, crf=crf, keeps_files=True)
        check_media_options(change.added, encoding, fps)
        if quality and not change.added.media:
            raise UsageError(
                "quality is for images that are given as pixels, and no such field is added. Leave it out."
            )
        fields = {name: field for name, field in change.schema.items() if name in (*change.added, *self._others)}
        self._encoder = RecordEncoder(
            Schema(fields, is_part=True),
            encoding,
            fps=fps,
            annotations=None,
            interpolation=None,
            keep_as_is=None,
            resizes_masks=False,
        )

    def validator(self, spool_folder: str) -> Validator:
        return Validator(self._encoder, list(self._added), spool_folder)

    def records(self, columns: Mapping[str, Any], places: NDArray, spool_folder: str) -> Records:
        """For the records at these places in the pack."""
        has_classes = self._classes and self._added.declared().get("label") is int
        if has_classes:
            columns = {**columns, "label": self._numbered(columns["label"], places)}
        others = partial(self._stored_values, places) if self._others else None
        records = self.validator(spool_folder).batch(columns, places, others)
        if has_classes and (unnamed := records.column("label").values >= len(self._classes or ())).any():
            raise self._no_class(places[unnamed][0], records.column("label").values[unnamed][0].item())
        return records

    def _numbered(self, labels: Any, places: NDArray) -> Any:
        if all(isinstance(label, float) and label.is_integer() for label in labels):  # as pandas often gives them
            return list(map(int, labels))
        if hasattr(labels, "dtype") and str(labels.dtype) != "object" and not isinstance(labels[0], str):
            return labels
        numbers = {name: number for number, name in enumerate(self._classes or ())}
        for place, label in zip(places, labels, strict=True):
            if isinstance(label, str) and label not in numbers:
                raise self._no_class(place, str(label))
        return [numbers[label] if isinstance(label, str) else label for label in labels]

    def _no_class(self, place: int, label: object) -> UsageError:
        return UsageError(
            f"Record {place} gets the label {label!r}, and the {len(self._classes or ())} classes do not include it. "
            "Correct it, or give all the names with `classes`."
        )

    def _lie_on_the_source(self, coordinates: str | None, primary: str | None) -> bool:
        """A build may have resized the images, and then only the user knows which size the coordinates are for."""
        fields = self._added.value_fields
        names = [n for n, field in fields.items() if field.follows_the_image and not getattr(field, "relative", False)]
        if coordinates is not None:
            if not names or primary not in self._others:
                raise UsageError("coordinates is for boxes, keypoints or outlines on the pack's images. Leave it out.")
            one_of("coordinates", coordinates, ("pack", "source"))
            return coordinates == "source"
        if names and primary in self._others:
            selection, every = self._selection, np.arange(len(self._selection))
            if (selection.image_sizes(every, primary) != selection.image_sizes(every, primary, "original_")).any():
                raise UsageError(
                    f"The images of {quoted(selection.packs[0].location)} were resized, and nothing tells which size "
                    f'{names[0]!r} is for. Give coordinates="pack", or "source" for the files that it was built from.'
                )
        return False

    def _stored_values(self, places: NDArray, at: int) -> dict[str, Any]:
        schema, place = self._encoder.schema, places[at : at + 1]
        values = Pack(self._selection).read(int(place[0]), [name for name in self._others if name not in schema.media])
        ready = {name: schema.value_fields[name].validate(value) for name, value in values.items()}
        return ready | {name: self._outline(name, place) for name in self._others if name in schema.media}

    def _outline(self, name: str, place: NDArray) -> Encoded:
        """A stored image or video without its bytes."""
        selection = self._selection
        size = original_size = tuple(selection.image_sizes(place, name)[0].tolist())
        if self._are_of_the_source:
            original_size = tuple(selection.image_sizes(place, name, "original_")[0].tolist())
        if name not in selection.schema.videos:
            return EncodedImage(b"", size, original_size)
        numbers, times = (selection.frame_metadata(place, name, part)[0] for part in FRAME_ARRAYS)
        fps = float(selection.media_metadata(place, name, "fps")[0])
        return EncodedVideo([b""] * len(numbers), size, original_size, numbers, times, fps)


def _fields_to_fit(schema: Schema, added: Schema) -> list[str]:
    """The stored fields that the added ones depend on: their image, their frames, and their boxes or companions."""
    names: set[str | None] = set()
    for name, field in added.items():
        if name in added.media or added.value_fields[name].follows_the_image:
            names.add(schema.primary)
        if field.per_frame:
            names.add(schema.clock)
        if owner := schema.owner_of.get(name, name if name in schema.annotations else None):
            names |= {schema.primary, owner, *schema.annotations[owner].companions}
    if names & {*schema.videos}:
        names.add(schema.primary)
    return [name for name in schema if name in names and name not in added]
