"""The fields of a pack, by name and in order."""

from collections.abc import Iterator, Mapping

from packfmt.base.errors import UsageError
from packfmt.base.limits import MAX_FIELDS
from packfmt.fields.annotation import Annotation
from packfmt.fields.instance_masks import InstanceMasks
from packfmt.fields.media import MediaField
from packfmt.fields.protocol import ArrayType, Declared, Field
from packfmt.fields.registry import FIELDS, as_field, field_from_json, field_to_json
from packfmt.fields.value import BuiltinField, ValueField

RESERVED_NAMES = ("index", "crop_box", "frame_index", "draw")

DeclaredSchema = dict[str, Declared]


class Schema(Mapping[str, Field]):
    """It is made from a schema as users write it, and raises UsageError if a pack cannot hold that.

    With `is_part` these are only some fields of a pack, so an image or a companion that they need may be missing.
    """

    def __init__(self, declared: Mapping[str, Declared], *, is_part: bool = False) -> None:
        if not isinstance(declared, Mapping) or not 1 <= len(declared) <= MAX_FIELDS:
            raise UsageError(f'A schema is a dict of 1 to {MAX_FIELDS} fields, such as {{"image": packfmt.Image()}}.')
        self._fields = {_checked_name(name): _checked_field(name, field) for name, field in declared.items()}
        self.media = {name: field for name, field in self._fields.items() if isinstance(field, MediaField)}
        self.value_fields = {name: field for name, field in self._fields.items() if isinstance(field, ValueField)}
        self.annotations = {name: field for name, field in self._fields.items() if isinstance(field, Annotation)}
        self.instance_masks = [name for name, field in self._fields.items() if isinstance(field, InstanceMasks)]
        self.videos = [name for name, field in self.media.items() if field.has_frames]
        """With the masks that are per frame."""
        self.series = [name for name, field in self.value_fields.items() if field.per_frame]
        """The other fields that are per frame."""
        self.clock = min([*self.videos, *self.series], key=lambda name: self[name].per_frame, default=None)
        """The field whose frames all that are per frame have: the first video, or else the first of those."""
        self.primary = primary_of(self.media)
        self.owner_of: dict[str, str] = {}
        """For each companion, the annotation whose objects its rows belong to."""
        if not is_part:
            self._check_together()

    def __getitem__(self, name: str) -> Field:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(self._fields)

    def declared(self) -> DeclaredSchema:
        return {name: field.declared for name, field in self._fields.items()}

    def fixed_type(self, name: str) -> ArrayType | None:
        """Of each value of a field, or of each raw image. None if they vary in size."""
        if name in self.series:
            return None
        return self.media[name].raw_type if name in self.media else self.value_fields[name].fixed

    def required_features(self) -> tuple[str, ...]:
        return tuple(sorted({feature for field in self._fields.values() for feature in field.required_features}))

    def _check_together(self) -> None:
        for name, field in self.value_fields.items():
            if field.follows_the_image and self.primary is None:
                raise UsageError(f"Field {name!r} is {field!r}, which needs an image. Add an Image, or use an Array.")
            if field.follows_the_image and field.per_frame and self.primary not in self.videos:
                raise UsageError(f"Field {name!r} is {field!r}, so the first image must be a Video. Put that first.")
        for name, annotation in self.annotations.items():
            self._check_annotation(name, annotation)
        boxes = [name for name, annotation in self.annotations.items() if annotation.drops_objects]
        for name in self.instance_masks:
            if boxes and name not in self.owner_of:
                raise UsageError(f"{name!r} must lose a mask with each box. Name it in the companions of {boxes[0]!r}.")

    def _check_annotation(self, name: str, annotation: Annotation) -> None:
        for companion in annotation.companions:
            field = self.value_fields.get(companion)
            if field is None or not field.may_be_companion or companion in self.owner_of:
                raise UsageError(
                    f"{companion!r} cannot be a companion of {name!r}. It must be a field with a row for each box, "
                    'such as Array("int64", (None,)), Keypoints() or Json(), and go with no other boxes.'
                )
            if field.per_frame != annotation.per_frame:
                raise UsageError(f"{name!r} and its companion {companion!r} must both be per_frame, or neither.")
            self.owner_of[companion] = name


def primary_of(media: Mapping[str, MediaField]) -> str | None:
    """The field for which crops are drawn and coordinates are given: the first image or video, or else mask."""
    return min(media, key=lambda name: media[name].holds_ids, default=None)


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or not name:
        raise UsageError(f"A field's name must be a text that is not empty, not {name!r}.")
    if name in RESERVED_NAMES:
        raise UsageError(f"The field name {name!r} is reserved for batches. Call it '{name}_', say.")
    return name


def _checked_field(name: str, declared: Declared) -> Field:
    """As a reader will get it: a subclass that is not registered is stored as the type that it derives from."""
    if not isinstance(declared, Field) and declared not in (int, float, bool, str, bytes):
        known = [f"{one.__name__}(...)" for one in FIELDS.values() if not issubclass(one, BuiltinField)]
        raise UsageError(
            f"Field {name!r} has the unknown type {declared!r}. Use int, float, bool, str, bytes, "
            f"or one of these with its parentheses: {', '.join(known)}."
        )
    return field_from_json(field_to_json(as_field(declared)))
