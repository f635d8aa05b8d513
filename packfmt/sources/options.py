"""The options of a build, checked."""

import dataclasses
import difflib
import io
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from packfmt.base.errors import UsageError, one_of, whole_number
from packfmt.base.text import parse_size
from packfmt.codecs.image.encode import Encoding, check_quality
from packfmt.codecs.video.frames import check_fps
from packfmt.codecs.video.h264_encoder import check_h264_settings
from packfmt.fields import Boxes, Image
from packfmt.fields.array import parse_dtype
from packfmt.fields.boxes import BOX_FORMATS
from packfmt.fields.pixels import TILES
from packfmt.transforms.arguments import rgb
from packfmt.writing.record_encoder import ANNOTATIONS

KINDS = ("images", "frames", "videos", "table", "array")
CODECS = ("jpeg", "h264", TILES)
CELL_TYPES = ("int", "float", "bool", "str")
FILE_TYPES = ("image", "mask", "video", "frames", "array", "json", "text", "bytes")
BOX_TYPES = {f"boxes:{name}{end}": Boxes(name, bool(end)) for name in BOX_FORMATS for end in ("", ":relative")}
_NO_BEARING_ON_BYTES = ("memory", "workers", "skip_bad", "append", "overwrite", "part")
_FOR_EVERY_LAYOUT = ("kind", "classes", "encoding", "compress", "shuffle", "seed", "shard_size", *_NO_BEARING_ON_BYTES)
_KINDS_OF_MEDIA = {
    **dict.fromkeys(("masks", "mask_key", "apply_exif", "annotations"), ("images", "frames")),
    "fps": ("frames", "videos"),
}
_OF_A_LABEL_LIST = (
    "columns",
    "key",
    "label",
    "label_separator",
    "group",
    "first_frame",
    "stack",
    "decimal",
    "delimiter",
)
_CHOICES = {
    "kind": KINDS,
    "decimal": (".", ","),
    "compress": ("zstd", "none"),
    "codec": CODECS,
    "annotations": ANNOTATIONS,
}
_EXCLUSIONS = {
    "max_side": ("short_side",),
    "raw": ("max_side", "short_side", "quality", "codec"),
    "append": ("overwrite", "part"),
    "fields": ("kind", "masks", "mask_key", "side_files"),
}
READ_BY_SOURCES = ("labels", "masks", "classes", "schema", "convert")

_BOX_STACK = re.compile(r"\A(?P<name>[^:]+):(?P<format>[cxywh]{4,6})(?P<relative>:relative)?\Z")

Path = str | os.PathLike[str]


@dataclass
class Options:
    """The flags of `packfmt build`, with underscores. Texts are taken as on the command line."""

    kind: str | None = None
    pattern: str | None = None
    split: Any = None
    fields: Any = None
    masks: Path | None = None
    mask_key: str | None = None
    mask_colors: Any = None
    instance_masks: bool = False
    flip_pairs: Any = None
    yolo: Any = None
    side_files: bool = False
    encoding: str | None = None
    schema: Any = None
    convert: Any = None
    labels: Any = None
    columns: Any = None
    key: str | None = None
    label: str | None = None
    label_separator: str | None = None
    classes: Any = None
    group: bool = False
    first_frame: int | None = None
    stack: Any = None
    types: Any = None
    decimal: str | None = None
    delimiter: str | None = None
    max_side: int | None = None
    short_side: int | None = None
    quality: int | None = None
    raw: Any = None
    interpolation: Any = None
    apply_exif: bool | None = None
    annotations: str | None = None
    background: Any = None
    keep_as_is: Any = None
    fps: float | None = None
    codec: str | None = None
    gop: int | None = None
    crf: int | None = None
    channels: int | None = None
    dtype: Any = None
    shape: Any = None
    compress: str | None = None
    shuffle: bool | None = None
    seed: int = 0
    shard_size: int | str | None = None
    memory: int | str = "2GiB"
    workers: int | None = None
    skip_bad: bool = False
    append: bool = False
    overwrite: bool = False
    part: Any = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := [name for name in given if name not in known]:
            close = difflib.get_close_matches(unknown[0], known, 1)
            raise UsageError(f"build has no option {unknown[0]!r}. " + (f"Did you mean {close[0]!r}?" if close else ""))
        return cls(**given)

    def __post_init__(self) -> None:
        if isinstance(self.split, list | tuple):
            self.split = ",".join(self.split)
        for name, choices in _CHOICES.items():
            if getattr(self, name) is not None:
                one_of(name, getattr(self, name), choices)
        for name in ("max_side", "short_side", "workers"):
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(name, getattr(self, name)))
        self.seed = whole_number("seed", self.seed, 0)
        check_quality(self.quality)
        self.memory = parse_size("memory", self.memory)
        self.shard_size = None if self.shard_size is None else parse_size("shard_size", self.shard_size)
        check_fps(self.fps)
        self._check_codec()
        self._check_texts()
        if self.raw is not None:
            sides = whole_numbers("raw", self.raw, "HxW, such as 32x32")
            self.raw = Image(raw=sides * 2 if len(sides) == 1 else sides).raw  # type: ignore[arg-type]
        if self.shape is not None:
            self.shape = whole_numbers("shape", self.shape, "a record's axes, such as 3,32,32")
        if self.part is not None:
            self.part = whole_numbers("part", self.part, "I/N, such as 0/8")
            if len(self.part) != 2 or not 0 <= self.part[0] < self.part[1]:
                raise UsageError("part must be I/N with I from 0 to N-1, such as 0/8.")
        if self.background is not None:
            self.background = rgb("background", whole_numbers("background", self.background, "R,G,B, such as 0,0,0"))
        self.columns = _names(self.columns)
        kept = [self.keep_as_is] if isinstance(self.keep_as_is, str) else self.keep_as_is or ()
        self.keep_as_is = [name.strip() for names in kept for name in str(names).split(",")] or None
        self.interpolation = _pairs("interpolation", self.interpolation)
        self.stack = {name: _names(columns) for name, columns in _pairs("stack", self.stack).items()}
        pairs = _pairs("types", _names(self.types) if isinstance(self.types, str) else self.types)
        self.types = {name: getattr(kind, "__name__", kind) for name, kind in pairs.items()}
        for name, kind in self.types.items():
            one_of(f"The type of {name!r}", kind, (*CELL_TYPES, *FILE_TYPES, *BOX_TYPES))
        if isinstance(self.fields, list | tuple) and len(_pairs("fields", self.fields)) < len(self.fields):
            raise UsageError("Two --field flags have the same name. Give each field its own.")
        self.fields, self.yolo = _pairs("fields", self.fields), _names(self.yolo)
        if isinstance(self.flip_pairs, str):
            pairs_of_points = [] if self.flip_pairs == "none" else self.flip_pairs.replace("-", "/").split(",")
            self.flip_pairs = [
                whole_numbers("flip_pairs", one, "pairs such as 1-2,3-4, or none") for one in pairs_of_points
            ]
        for name, others in _EXCLUSIONS.items():
            for other in others:
                if getattr(self, name) and getattr(self, other):
                    raise UsageError(f"Choose one of {flag(name)} and {flag(other)}.")

    @property
    def image_encoding(self) -> Encoding:
        return Encoding(
            max_side=self.max_side,
            short_side=self.short_side,
            quality=self.quality,
            apply_exif=self.apply_exif is None or bool(self.apply_exif),
            background=self.background,
            mask_colors=self.mask_colors if isinstance(self.mask_colors, Mapping) else None,
            gop=self.gop,
            crf=self.crf,
            drops_bands=self.channels is not None,
            scales_to_8_bits=self.dtype is not None and parse_dtype(self.dtype) == "uint8",
        )

    @property
    def has_masks(self) -> bool:
        return self.masks is not None or self.mask_key is not None

    @property
    def stacks(self) -> dict[str, list[str] | None]:
        """`stack` by the names of its fields."""
        return {_BOX_STACK.sub(r"\g<name>", name): columns for name, columns in self.stack.items()}

    @property
    def boxes(self) -> dict[str, Boxes]:
        """The stacks that name a format, as in boxes:xyxy."""
        matches = list(filter(None, map(_BOX_STACK.fullmatch, self.stack)))
        for match in matches:
            one_of(f"The format of --stack {match['name']}", match["format"], BOX_FORMATS)
        return {match["name"]: Boxes(match["format"], bool(match["relative"])) for match in matches}

    def refuse_all_but(self, taken: Sequence[str], layout: str) -> None:
        """No option is left unused in silence."""
        for name in filter(self.is_given, vars(self)):
            if name in (*taken, *_FOR_EVERY_LAYOUT):
                continue
            if name in _OF_A_LABEL_LIST and "masks" in taken and self.labels is None:
                raise UsageError(f"{flag(name)} describes a label list. Give the list with --labels FILE.")
            raise UsageError(f"{flag(name)} does not apply to {layout}. Leave it out, or check the source and --kind.")
        if "mask_colors" not in taken and not set(self.types.values()) <= set(CELL_TYPES):
            raise UsageError(f"For {layout}, the --types are {', '.join(CELL_TYPES)}. Give one of those.")
        if self.boxes and ("masks" not in taken or len(self.boxes) > 1):
            raise UsageError("--stack makes one field of boxes, from a label list of images. Use a Writer for others.")

    def check_against(self, kind: str) -> None:
        """The same, once the kind of a folder's or an archive's files is known."""
        for name, kinds in _KINDS_OF_MEDIA.items():
            if kind not in kinds and self.is_given(name):
                raise UsageError(
                    f"{flag(name)} does not apply to a source of the kind {kind!r}. Leave it out, or give --kind."
                )
        if kind == "images" and self.codec not in (None, TILES):
            raise UsageError(f"--codec {self.codec} does not apply to images. Give --kind frames, or --codec tiles.")

    def fingerprint(self) -> str:
        skipped = _NO_BEARING_ON_BYTES + READ_BY_SOURCES
        return repr({name: value for name, value in vars(self).items() if name not in skipped})

    def _check_codec(self) -> None:
        check_h264_settings(self.gop, self.crf)
        for name in ("gop", "crf"):
            if self.is_given(name) and self.codec != "h264":
                raise UsageError(f"{flag(name)} is for H.264. Add --codec h264, or leave it out.")
        if self.quality and self.codec == "h264":
            raise UsageError("--quality is for JPEG frames. With --codec h264, give --crf.")
        if self.quality and self.codec == TILES:
            raise UsageError("--quality is for JPEGs, and tiles lose nothing. Choose one of --quality and --codec.")

    def _check_texts(self) -> None:
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except (LookupError, TypeError, ValueError):
                raise UsageError(f"{self.encoding!r} is no text encoding. Give one such as cp1251 or gbk.") from None
        if self.mask_key is not None:
            image, equals, mask = self.mask_key.partition("=")
            if not equals or not 0 < image.count("{}") == mask.count("{}"):
                raise UsageError(
                    "--mask-key is the image's stem and the mask's, with {} for what they share, "
                    f"as in '{{}}_photo={{}}_mask'; not {self.mask_key!r}."
                )
        if self.delimiter in ("\\t", "tab"):
            self.delimiter = "\t"
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise UsageError(f"--delimiter is one character, such as ';' or ' ', or tab; not {self.delimiter!r}.")
        if self.label_separator == "":
            raise UsageError("--label-separator is empty. Give the text between two labels, such as '|' or ' '.")

    def is_given(self, name: str) -> bool:
        value = getattr(self, name)
        if value is False:
            return name == "apply_exif"  # the one switch that is on unless it is given
        return value is not None and not (isinstance(value, dict) and not value)


def flag(name: str) -> str:
    return {"schema": "schema", "convert": "convert", "fields": "--field"}.get(name, "--" + name.replace("_", "-"))


def whole_numbers(name: str, value: Any, form: str) -> tuple[int, ...]:
    parts = re.findall(r"[^\sx,/()\[\]]+", value.lower()) if isinstance(value, str) else value
    try:
        return tuple(int(str(part)) for part in (parts if isinstance(parts, Sequence) else [parts]))
    except ValueError:
        raise UsageError(f"{name} must be {form}, not {value!r}.") from None


def _names(value: Any) -> list[str] | None:
    if isinstance(value, str):
        return [name.strip() for name in value.split("," if "," in value else None) if name.strip()]
    return None if value is None else list(map(str, value))


def _pairs(name: str, value: Any) -> dict[str, Any]:
    """From a dict, or texts of the form NAME=VALUE. A bare NAME has the value None."""
    if isinstance(value, Mapping):
        return dict(value)
    entries = [value] if isinstance(value, str) else value or ()
    if not all(isinstance(entry, str) for entry in entries):
        raise UsageError(f"{name} must be a dict or texts of the form NAME=VALUE, not {value!r}.")
    return {key.strip(): rest.strip() or None for key, _, rest in (entry.partition("=") for entry in entries)}
