"""What codecs of separate images share: the core renders what it can, and a plain loop does the rest."""

from abc import ABC, abstractmethod
from collections import defaultdict
from itertools import repeat
from typing import Any, ClassVar, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.orientation import Size, turned_size, upright
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render.finishing import finish
from packfmt.codecs.render.native import Form, ImageKind, is_rgb, render_with_core
from packfmt.codecs.render.plan import Output, Patch, RenderPlan
from packfmt.codecs.render.resizing import resize_into
from packfmt.fields import MediaField
from packfmt.format.records import Media

Use = tuple[Output, int, Patch | None]
"""One result of an image: the output, the row and its patch."""


class Stored(NamedTuple):
    """One image as it lies in a pack, and so not turned upright."""

    data: Any
    size: Size
    background: int = 0


class ReferenceCodec(ABC):
    """A codec that needs only `encode` and `decode`. It crops, pads, turns and augments what that gives."""

    form: ClassVar[Form | None] = None
    """Of its images, if the core can decode them."""
    field_types: ClassVar[tuple[type, ...]] = ()
    has_key_frames: ClassVar[bool] = False

    def __init__(self, field: MediaField) -> None:
        self.field = field
        self.channels: tuple[int, ...] = () if field.holds_ids else (field.channels,)

    @abstractmethod
    def decode(self, image: Stored, out: NDArray) -> None:
        """The whole image: in RGB if the field holds colours, and otherwise in its own type. Raises BadMediaError."""

    def crop(self, image: Stored, patch: Patch, out: NDArray) -> None:
        """The patch's region, resized to fill `out` and flipped. Raises BadMediaError."""
        self.crop_pixels(self._whole(image, out), patch, out)

    def crop_pixels(self, pixels: NDArray, patch: Patch, out: NDArray) -> None:
        """The same, from the whole image."""
        (y, x, rows, columns), (top, left, view_rows, view_columns) = patch.region, patch.view
        view = pixels[top : top + view_rows, left : left + view_columns]
        resize_into(view, (y - top, x - left, rows, columns), patch.interpolation, patch.flip, out)

    def dtype(self, plan: RenderPlan, fill: Any) -> Any:
        return self.field.dtype if plan.lookup_table is None else plan.lookup_table.dtype

    def undecoded(self, media: Media) -> list[Any]:
        """An image's bytes, or a list of a video's."""
        if media.frames is None:
            return [bytes(image) for (image,) in media.images]  # copies, since a loader uses its buffers again
        return [list(map(bytes, frames)) for frames in media.images]

    def as_file(self, data: bytes, size: tuple[int, int], suffix: str) -> bytes:
        return data

    def renders_at_once(self, plan: RenderPlan) -> bool:
        return False

    def shares_decoding(self, image: Any) -> bool:
        return True

    def render(self, plan: RenderPlan, rows: slice) -> Failures:
        left = list(range(rows.start, rows.stop))
        if self.form is not None:
            left = render_with_core(plan, rows, ImageKind.of(self.field, self.form))
        plan.paths.append((rows.stop - rows.start - len(left), len(left)))
        return self.render_each(plan, np.array(left)) if left else {}

    def render_each(self, plan: RenderPlan, rows: NDArray) -> Failures:
        uses: dict[int, list[Use]] = defaultdict(list)
        for output in plan.outputs:
            patches = plan.patches(output, rows) or repeat(None)
            for row, original, patch in zip(rows.tolist(), plan.originals[rows].tolist(), patches, strict=False):
                uses[original].append((output, row, patch))
        failures: Failures = {}
        for original, own in uses.items():
            try:
                self._render_image(plan, original, own)
            except BadMediaError as error:
                failures |= {row: error for _, row, _ in own}
        return failures

    def _render_image(self, plan: RenderPlan, original: int, uses: list[Use]) -> None:
        """An image with one use is decoded only as far as that needs, and one with several is decoded once."""
        image, orientation, whole = stored_image(plan, original), int(plan.orientations[original]), None
        for output, row, patch in uses:
            out, ops = output.pixels[output.places[row]], None if output.ops is None else output.ops[row]
            pixels = out if ops is None else np.empty_like(out)
            if self.field.holds_colours and not is_rgb(out):
                pixels = np.empty((*out.shape[:2], 3), np.uint8)
            target = _padded(pixels, patch, output.fill) if patch else pixels
            # Only the upright image gives the nearest pixels that its mask gets, since ties have a direction.
            needs_upright = orientation > 1 and (patch is None or patch.interpolation == "nearest")
            if whole is None and (len(uses) > 1 or needs_upright):
                whole = upright(self._whole(image, pixels), orientation)
            if target.size:
                self._fill(image, orientation, whole, patch, target)
            if pixels is not out:
                finish(pixels, ops, plan.lookup_table, out)

    def _fill(self, image: Stored, orientation: int, whole: NDArray | None, patch: Patch | None, out: NDArray) -> None:
        if whole is None and patch is None:
            self.decode(image, out)
        elif patch is None:
            out[...] = whole
        elif whole is not None:
            self.crop_pixels(whole, patch, out)
        elif orientation > 1:
            result = np.empty((*turned_size(out.shape[:2], orientation), *out.shape[2:]), out.dtype)
            self.crop(image, patch.on_stored(turned_size(image.size, orientation), orientation), result)
            out[:, :: -1 if patch.flip else 1] = upright(result, orientation)
        else:
            self.crop(image, patch, out)

    def _whole(self, image: Stored, like: NDArray) -> NDArray:
        whole = np.empty((*image.size, *like.shape[2:]), like.dtype)
        self.decode(image, whole)
        return whole


def ids_dtype(has_16_bits: bool, fill: int) -> Any:
    """The narrowest for some masks and their padding."""
    return np.promote_types(np.uint16 if has_16_bits else np.uint8, np.min_scalar_type(fill))


def stored_image(plan: RenderPlan, row: int) -> Stored:
    height, width = plan.sizes[row].tolist()
    data = plan.images[row] if isinstance(plan.images[row], tuple | np.ndarray) else bytes(plan.images[row])
    return Stored(data, turned_size((height, width), plan.orientations[row]), int(plan.backgrounds[row]))


def _padded(out: NDArray, patch: Patch, fill: Any) -> NDArray:
    """Fill what the image does not cover, and give the rest."""
    top, left, height, width = patch.target
    if (height, width) == out.shape[:2]:
        return out
    out[0] = fill
    out[1:] = out[0]  # NumPy is slow over an innermost axis of 3
    left = out.shape[1] - left - width if patch.flip else left
    return out[top : top + height, left : left + width]
