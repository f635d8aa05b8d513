"""What codecs of separate images share: the core renders what it can, and a plain loop does the rest."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any, ClassVar, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.orientation import Size, turned_size, upright
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render.finishing import finish
from packfmt.codecs.render.native import Form, ImageKind, is_rgb, render_pixels, render_with_core
from packfmt.codecs.render.oblique import draw_oblique
from packfmt.codecs.render.patches import Patch, Patches
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.codecs.render.resizing import resize_into
from packfmt.fields import MediaField
from packfmt.fields.pixels import MAX_CHANNELS
from packfmt.format.records import Media
from packfmt.transforms.geometry import Geometry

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
        """The patch's region, resized to fill `out`. Raises BadMediaError."""
        resize_into(patch.view_of(self._whole(image, out)), patch.region_in_view, patch.interpolation, out)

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
        """Whether the rows that show this stored image are to share one decoding on the reference path."""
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
                uses[original if not patch or self.shares_decoding(plan.images[row]) else row].append(
                    (output, row, patch)
                )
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
            memory, ops = output.pixels[output.places[row]], None if output.ops is None else output.ops[row]
            out = memory[: patch.size[0], : patch.size[1]] if patch else memory
            if output.pads and out.shape != memory.shape:
                pad(memory, fill_pixel(self.field, output.fill, plan.lookup_table, memory.dtype))
            pixels = out if ops is None else np.empty_like(out)
            if self.field.holds_colours and not is_rgb(out):
                pixels = np.empty((*out.shape[:2], 3), np.uint8)
            if whole is None and (len(uses) > 1 or self._needs_whole(image, orientation, patch)):
                whole = upright(self._whole(image, pixels), orientation)
            if patch is None:
                self._copy(image, whole, pixels)
                covered: Any = ...
            else:
                crop = partial(self._crop_upright, image, orientation)
                covered = _draw(whole, crop, patch, output.fill if output.pads else None, pixels)
            if pixels is not out:
                finished = out if output.pads else np.empty_like(out)
                finish(pixels, ops, plan.lookup_table, finished)
                if not output.pads:
                    out[covered] = finished[covered]

    def _needs_whole(self, image: Stored, orientation: int, patch: Patch | None) -> bool:
        """Only the upright image gives the nearest pixels that its mask gets, since ties have a direction."""
        if patch and patch.matrix is not None:
            return True
        return orientation > 1 and (not patch or patch.interpolation == "nearest" or self.shares_decoding(image.data))

    def _copy(self, image: Stored, whole: NDArray | None, out: NDArray) -> None:
        if whole is None:
            self.decode(image, out)
        else:
            out[...] = whole

    def _crop_upright(self, image: Stored, orientation: int, patch: Patch, out: NDArray) -> None:
        if orientation <= 1:
            self.crop(image, patch, out)
            return
        result = np.empty((*turned_size(out.shape[:2], orientation), *out.shape[2:]), out.dtype)
        self.crop(image, patch.on_stored(turned_size(image.size, orientation), orientation), result)
        out[...] = upright(result, orientation)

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


def resampled(pixels: NDArray, geometry: Geometry, fill: Any = 0) -> NDArray:
    """Decoded pixels of any type, through the one row of a geometry. They are picked, and never blended."""
    (size,), geometry = geometry.sizes.tolist(), replace(geometry, interpolation="nearest")
    out = np.empty((*size, *pixels.shape[2:]), pixels.dtype)
    pixel_bytes = np.atleast_1d(np.broadcast_to(fill, pixels.shape[2:]).astype(pixels.dtype)).view(np.uint8)
    as_bytes = [array.reshape(*array.shape[:2], -1).view(np.uint8) for array in (pixels, out)]
    if len(pixel_bytes) > MAX_CHANNELS or not render_pixels(as_bytes[0], as_bytes[1], geometry, fill=pixel_bytes):
        (patch,) = Patches.of(geometry, np.array([pixels.shape[:2]]))
        _draw(pixels, None, patch, fill, out)
    return out


def fill_pixel(field: MediaField, fill: Any, lookup_table: NDArray | None, dtype: Any) -> NDArray:
    """The padding as a batch has it."""
    pixel = np.empty(() if field.holds_ids else field.channels, dtype)
    if field.holds_colours:
        finish(np.full((1, 1, 3), fill, np.uint8), None, lookup_table, pixel[None, None])
    else:
        pixel[...] = fill
    return pixel


def pad(out: NDArray, fill: Any) -> None:
    out[0] = fill
    out[1:] = out[0]  # NumPy is slow over an innermost axis of 3


def _draw(
    whole: NDArray | None, crop: Callable[[Patch, NDArray], None] | None, patch: Patch, fill: Any, out: NDArray
) -> NDArray:
    """From the whole image, or else through `crop`. It pads unless `fill` is None, and gives what it covers."""
    covered, target = np.zeros(out.shape[:2], bool), patch.target_in(out)
    if fill is not None and (patch.matrix is not None or target.size < out.size):
        pad(out, fill)
    if patch.matrix is not None:
        assert whole is not None
        return draw_oblique(whole, patch, out)
    if target.size and whole is not None:
        resize_into(patch.view_of(whole), patch.region_in_view, patch.interpolation, target)
    elif target.size and crop:
        crop(patch, target)
    patch.target_in(covered)[...] = True
    return covered
