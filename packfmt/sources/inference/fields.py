"""Choosing fields: for a column of values, for the columns that `--stack` joins, and for images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from packfmt.base.errors import UsageError
from packfmt.base.text import quoted, some_of
from packfmt.fields import Array, Declared, DeclaredSchema, Json, Schema, Video
from packfmt.fields.pixels import PixelField
from packfmt.sources.options import Options, flag
from packfmt.sources.probe import SourceProbe
from packfmt.writing.record_encoder import UPRIGHT, RecordEncoder

_LARGEST_EXACT_FLOAT = 2**53
# What pandas calls the row numbers that it saves. As a feature they would give away a sorted label.
_ROW_NUMBERS = ("column_1", "Unnamed: 0", "index", "__index_level_0__")
IMAGE_OPTIONS = (
    *("max_side", "short_side", "quality", "raw", "interpolation", "channels", "dtype"),
    *("apply_exif", "annotations", "background", "keep_as_is", "mask_colors"),
)
VIDEO_OPTIONS = ("fps", "codec", "gop", "crf")


class FieldFinder:
    """Show it every value, and it chooses a type that changes none. None is a null."""

    def __init__(self) -> None:
        self._kinds: set[type] = set()
        self._axes: set[int] = set()
        self._largest = 0

    @property
    def scalar_kinds(self) -> set[type]:
        """The types that it has seen, or none if it has seen a list."""
        return self._kinds if self._axes == {0} else set()

    def see(self, value: Any) -> None:
        if isinstance(value, list):
            self._see_list(value)
        elif value is not None:
            self._axes.add(0)
            self._kinds.add(type(value))
            if type(value) is int:
                self._largest = max(self._largest, value, ~value)

    def _see_list(self, values: list[Any]) -> None:
        is_matrix = all(isinstance(row, list) and len(row) == len(values[0]) for row in values) and values and values[0]
        self._axes.add(2 if is_matrix else 1)
        for row in values if is_matrix else [values]:
            kinds = set(map(type, row))
            self._kinds |= kinds
            if int in kinds:
                self._largest = max(self._largest, *(max(v, ~v) for v in row if type(v) is int))

    @property
    def field(self) -> Declared:
        kinds, axes = self._kinds, max(self._axes, default=0)
        if not self._axes:
            return str
        if len(self._axes) > 1 or self._largest >= 2**63 or (float in kinds and self._largest > _LARGEST_EXACT_FLOAT):
            return Json()
        if kinds == {int, float}:
            kinds = {float}
        kind = next(iter(kinds), int)
        if len(kinds) > 1 or kind not in (int, float, bool, str) or (axes and kind is str):
            return Json()
        return Array({int: "int64", float: "float64", bool: "bool"}[kind], (None,) * axes) if axes else kind


def field_for(values: list[Any]) -> Declared:
    finder = FieldFinder()
    for value in values:
        finder.see(value)
    return finder.field


def stacked_columns(
    path: str,
    stacks: Mapping[str, list[str] | None],
    columns: Sequence[str],
    numeric: Sequence[str],
    labels: Sequence[str | None],
) -> dict[str, list[str]]:
    """Members are names, globs or ranges such as a..f. With none, all `numeric` columns not yet taken."""
    chosen: dict[str, list[str]] = {}
    free = [column for column in numeric if column not in labels]
    for name, members in stacks.items():
        if members is None:
            chosen[name] = [column for column in free if column not in _ROW_NUMBERS]
        else:
            chosen[name] = [column for member in members for column in _expanded(member, columns)]
        for column in chosen[name]:
            refusal = f"{quoted(path)}: --stack {name} cannot take {column!r}."
            if column in labels:
                raise UsageError(f"{refusal} It is the label. Leave it out of --stack.")
            if column not in numeric:
                raise UsageError(
                    f"{refusal} Not all of its cells are numbers. Correct them, or leave it out. "
                    f"In a CSV file, --types {quoted(column + '=float')} finds one."
                )
            if column not in free:
                raise UsageError(f"{refusal} It is stacked already. Name each column once.")
            free.remove(column)
        if not chosen[name]:
            raise UsageError(f"--stack {name} has no numeric column to take.")
    taken = {column for members in chosen.values() for column in members}
    for name in chosen:
        if name in columns and name not in taken:
            raise UsageError(f"--stack {name} has the name of another column. Choose another name.")
    return chosen


def _expanded(member: str, columns: Sequence[str]) -> Sequence[str]:
    first, _, last = member.partition("..")
    if member in columns:
        return [member]
    if first in columns and last in columns:
        found = columns[columns.index(first) : columns.index(last) + 1]
    else:
        found = [column for column in columns if fnmatchcase(column, member)]
    if not found:
        raise UsageError(f"--stack names {member!r}, which matches none of the columns {some_of(columns, 20)}.")
    return found


def with_options(declared: DeclaredSchema, options: Options) -> DeclaredSchema:
    """--channels and --dtype are for the primary image, --raw also for videos, and --codec for all that can have it."""
    schema = Schema(declared)
    media, primary = dict(schema.media), schema.media.get(schema.primary or "")
    unused = [] if schema.clock else [name for name in VIDEO_OPTIONS if name != "codec"]
    if primary is None or primary.holds_ids:
        unused += [name for name in IMAGE_OPTIONS if name != "mask_colors"]
    if not any(options.codec in field.possible_codecs for field in media.values()):
        unused.append("codec")
    if given := [name for name in unused if options.is_given(name)]:
        raise UsageError(
            f"{flag(given[0])} does not apply, since the records have no field that it bears on. Leave it out."
        )
    for name, field in schema.media.items():
        if isinstance(field, PixelField) and name == schema.primary:
            field = field.with_pixels(options.raw, options.channels, options.dtype)
        elif isinstance(field, Video):
            field = field.with_pixels(options.raw, None, None)
        media[name] = field.with_codec(options.codec)
    return schema.declared() | media


def record_encoder(
    declared: DeclaredSchema, probe: SourceProbe, *, is_inferred: bool = False, is_upright: bool = False
) -> RecordEncoder:
    """`is_inferred` says that the files chose what the options leave open of the primary image's type.

    `is_upright` says that annotations are known to lie on the upright image.
    """
    options, schema = probe.options, Schema(declared)
    primary = schema.media.get(schema.primary or "")
    if options.quality and primary and not (primary.holds_image_files or primary.holds_ids):
        raise UsageError(
            f"--quality stores JPEGs, and the images are {primary!r}. Leave it out, or give --channels 3 --dtype uint8."
        )
    if options.mask_colors is not None and not any(field.holds_ids for field in schema.media.values()):
        raise UsageError("--mask-colors is for masks, and the records have none. Give --masks, or the type mask.")
    encoding = options.image_encoding
    if primary and is_inferred:
        needs_16_bits = primary.dtype == "uint16" and options.dtype is None
        encoding = replace(
            encoding, needs_16_bits=needs_16_bits, needs_grey=primary.channels == 1 and not options.channels
        )
    encoder = RecordEncoder(
        schema,
        encoding,
        fps=options.fps,
        annotations=UPRIGHT if is_upright else options.annotations,
        interpolation=options.interpolation,
        keep_as_is=options.keep_as_is,
        resizes_masks=True,
        columns={name: columns or () for name, columns in options.stacks.items()},
    )
    encoder.also_keep(probe.base_keeps_as_is)
    return encoder
