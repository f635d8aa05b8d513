"""The field for a further file of a record, from the type that the user gives or from what shows in the file."""

import io
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from packfmt.base.errors import BadMediaError, PackError
from packfmt.codecs.image.decode import opened
from packfmt.fields import Array, Declared, Image, Json, Mask, MediaField, Video
from packfmt.sources.inference.pixels import field_in
from packfmt.sources.probe import SourceProbe

FILES_TRIED = 5
_TYPES_BY_SUFFIX = {
    **dict.fromkeys(("cls", "cls2", "class", "count", "index", "inx", "id"), "int"),
    **dict.fromkeys(("txt", "text", "transcript", "caption"), "text"),
    **dict.fromkeys(("json", "jsn"), "json"),
    "npy": "array",
}
_PLAIN: dict[str, Declared] = {"json": Json(), "text": str, "str": str, "bytes": bytes, "int": int, "float": float}
_PLAIN |= {"bool": bool, "mask": Mask(), "video": Video()}
_MASK = re.compile("mask|seg", re.I)
_MAYBE_A_MASK = re.compile("label|annot|(?<![a-z])gt", re.I)
_MEASURED = re.compile("depth|disp|normal|flow|alpha", re.I)
_MOST_IDS, _FEW_IDS = 256, 32


def type_by_suffix(suffix: str) -> str:
    """For a file that is no image or video."""
    return _TYPES_BY_SUFFIX.get(suffix, "bytes")


def names_a_mask(name: str) -> bool:
    return bool(_MASK.search(name))


def names_a_map(name: str) -> bool:
    return bool(_MASK.search(name) or _MAYBE_A_MASK.search(name) or _MEASURED.search(name) or "target" in name)


def field_for_files(
    probe: SourceProbe, name: str, kind: str, examples: Sequence[bytes], *, is_declared: bool
) -> Declared:
    """`kind` is one of those that --types takes. Most of the examples decide, since any one may be a bad file."""
    fields, doubts = Counter[Declared](), []
    for example in examples or [b""]:
        try:
            fields[_field_for_file(probe, name, kind, example, is_declared)] += 1
        except PackError as doubt:
            doubts.append(doubt)
    if len(doubts) >= max(fields.values(), default=0):
        raise doubts[0]
    return fields.most_common(1)[0][0]


def _field_for_file(probe: SourceProbe, name: str, kind: str, example: bytes, is_declared: bool) -> Declared:
    if kind in _PLAIN:
        return _PLAIN[kind]
    if kind == "array":
        try:
            array = np.load(io.BytesIO(example), allow_pickle=False)
            return Array(array.dtype, (None,) * array.ndim)
        except (ValueError, EOFError):
            return Array("float32", (None,)) if is_declared else bytes
    try:
        image = field_in(example)
        if kind == "frames":
            return Video(channels=image.channels, dtype=image.dtype).with_codec(image.codec)
        return image if is_declared else _image_or_mask(probe, name, image, example)
    except BadMediaError:  # the build will name it
        return Video() if kind == "frames" else Mask() if names_a_mask(name) and not is_declared else Image()


def _image_or_mask(probe: SourceProbe, name: str, image: Image, example: bytes) -> MediaField:
    """Resizing blends an image's values, which would make up class ids. So the name and the pixels must agree."""
    is_named, may_be = names_a_mask(name), bool(_MAYBE_A_MASK.search(name))
    if image.dtype != "uint8" or image.channels != 3:
        return Mask() if is_named or (may_be and image.channels == 1 and image.dtype == "uint16") else image
    with opened(example) as file:
        colours = [np.ravel(colour) for _, colour in file.convert("RGBA").getcolors(_MOST_IDS) or ()]
        is_lossy, is_palette = file.format == "JPEG", file.mode == "P"
    is_grey = bool(colours) and all(red == green == blue for red, green, blue, _ in colours)
    has_ids = is_palette or is_grey or (bool(colours) and probe.options.mask_colors is not None)
    if has_ids and (is_named or (may_be and not is_lossy and (is_palette or len(colours) <= _FEW_IDS))):
        return Mask()
    is_flat = is_grey and len(colours) <= _FEW_IDS and any(not colour[:3].any() for colour in colours)
    if is_lossy or not colours or not (is_named or may_be or (is_flat and not _MEASURED.search(name))):
        return image
    readings = {"an image": {"types": {name: "image"}}}
    if is_grey:
        readings["class ids"] = {"types": {name: "mask"}}
    doubt = f"{name!r} may be an image, or a mask" + ("." if is_grey else ", whose colours --mask-colors must list.")
    raise probe.command.choice(doubt, readings)
