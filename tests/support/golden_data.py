"""What the golden pack of format version 1 holds. That pack is never written again."""

import numpy as np

import packfmt

SCHEMA = {
    "image": packfmt.Image(),
    "pixels": packfmt.Image(raw=(2, 3)),
    "mask": packfmt.Mask(),
    "video": packfmt.Video(),
    "x": packfmt.Array("float32", (2, 2)),
    "flags": packfmt.Array("uint8", (3,)),
    "tokens": packfmt.Array("int16", (None, 2)),
    "extra": packfmt.Json(),
    "label": int,
    "weight": float,
    "good": bool,
    "key": str,
    "caption": str,
    "blob": bytes,
}
CLASSES = ["cat", "dög"]
COUNT = 7


def ramp(start, *shape):
    return ((start + 7 * np.arange(np.prod(shape))) % 256).astype(np.uint8).reshape(shape)


def record(n):
    return {
        "image": ramp(n, 4 + n, 5, 3),
        "pixels": ramp(2 * n, 2, 3, 3),
        "mask": ramp(n, 4 + n, 5).astype(np.uint16) * 200 if n % 2 else ramp(n, 4 + n, 5),
        "video": ramp(3 * n, 1 + n % 3, 4, 4, 3),
        "x": np.float32([[n, 0.5], [-1, np.inf]]),
        "flags": None if n == 5 else ramp(n, 3),
        "tokens": np.arange(2 * n, dtype=np.int16).reshape(n, 2) - 3,
        "extra": {"n": n, "list": [None, "ü"]} if n else None,
        "label": None if n == 3 else n % 2,
        "weight": n / 3,
        "good": n % 3 == 0,
        "key": f"dög/{n}\udcff.png",
        "caption": None if n == 1 else "again and " * 20 * n,
        "blob": bytes(range(n)),
    }
