"""A field's description in JSON."""

from typing import Any

from packfmt.base.limits import expect, expect_list
from packfmt.format.schema import ARRAY_DTYPES, PLAIN_TYPES, Array, Boxes, Field, Image, Keypoints, Video, is_rgb


def field_to_json(field: Field) -> dict[str, Any]:
    if isinstance(field, Video) and field.codec != "jpeg":
        return {"type": "video", "codec": field.codec}
    if isinstance(field, Image | Video):
        pixel = {} if is_rgb(field) else {"channels": field.channels, "dtype": field.dtype}
        return {"type": type(field).__name__.lower(), **({"raw": list(field.raw)} if field.raw else {}), **pixel}
    if isinstance(field, Boxes):
        return {"type": "boxes", "format": field.format, "relative": field.relative, "companions": [*field.companions]}
    if isinstance(field, Keypoints):
        return {"type": "keypoints", "flip_pairs": list(map(list, field.flip_pairs))}
    if isinstance(field, Array):
        return {"type": "array", "dtype": field.dtype.name, "shape": list(field.shape)}
    return {"type": next(name for name, plain in PLAIN_TYPES.items() if plain == field)}


def field_from_json(entry: dict[str, Any]) -> Field:
    """Raises ValueError for a description that is not valid."""
    kind = expect(entry.get("type"), str, "a field's type")
    if kind == "image" and entry.get("dtype", "uint8") in ARRAY_DTYPES:
        return Image(entry.get("raw"), channels=entry.get("channels", 3), dtype=entry.get("dtype", "uint8"))
    if kind == "video":
        return Video(entry.get("raw"), codec=entry.get("codec", "jpeg"))
    if kind == "boxes":
        companions = expect_list(entry.get("companions"), str, "a companion")
        return Boxes(entry.get("format", ""), expect(entry.get("relative"), bool, "relative"), companions)
    if kind == "keypoints":
        return Keypoints(expect_list(entry.get("flip_pairs"), list, "a flip pair"))
    if kind == "array" and entry.get("dtype") in ARRAY_DTYPES:
        return Array(entry["dtype"], expect(entry.get("shape"), list, "an array's shape"))
    if kind not in PLAIN_TYPES:
        raise ValueError(f"the field type {kind[:40]!r} is not valid")
    return PLAIN_TYPES[kind]
