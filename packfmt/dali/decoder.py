"""Decoding, cropping, flipping and augmenting one media field of a batch with DALI."""

import queue
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, math, pipeline_def, types
from nvidia.dali.plugin.pytorch import feed_ndarray

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, PackError, UsageError
from packfmt.base.text import MIB
from packfmt.codecs.image.codec import ImageCodec
from packfmt.codecs.image.orientation import STEPS, on_stored
from packfmt.codecs.image.portable import portable_bytes
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render.patches import Patches
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.codecs.render.reference import stored_image
from packfmt.fields import Image
from packfmt.loading.batch.recipes import Recipe, ViewSpec
from packfmt.torch.convert import on_stream
from packfmt.transforms.affine import RandomAffine
from packfmt.transforms.colour import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from packfmt.transforms.crop import Crop
from packfmt.transforms.ops import Augmentation, Op

# Asked for a region of a JPEG with subsampled chroma on a GPU, nvImageCodec 0.9 falls back to the CPU.
DECODES_REGIONS = ("cpu",)
MOST_DECODED_BYTES = 256 * MIB  # of whole images in a pipeline, whose memory only grows
_INTERPOLATIONS = {"nearest": types.INTERP_NN, "bilinear": types.INTERP_LINEAR, "bicubic": types.INTERP_CUBIC}
_GEOMETRY = ("corner", "extent", "start", "end", "size", "shift", "flip")
_PIPELINES = 2  # `run` returns only when its batch is done, so a second one feeds and decodes meanwhile


class DaliDecoder:
    """All frames of all clips go through one decoder, as one flat batch. The boxes are packfmt's, not DALI's."""

    channels: tuple[int, ...] = (3,)

    def __init__(
        self,
        name: str,
        view_specs: Sequence[ViewSpec],
        most_images: int,
        threads: int,
        device: torch.device,
        stream: torch.cuda.Stream | None,
        *,
        may_be_turned: bool,
    ) -> None:
        self._may_be_turned = may_be_turned
        self._name, self._most, self._device, self._stream = name, most_images, device, stream
        # In the order of a plan's outputs.
        self._recipes = [one.recipes[name] for one in view_specs for _ in range(one.count_of_each)]
        self._threads = -(-threads // _PIPELINES)
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(_PIPELINES):
            self._idle.put(None)  # built when first needed

    def dtype(self, plan: RenderPlan, fill: Any) -> Any:
        return torch.uint8

    def renders_at_once(self, plan: RenderPlan) -> bool:
        return True

    def render(self, plan: RenderPlan, rows: slice) -> Failures:
        pipeline = self._idle.get()
        try:
            with on_stream(self._stream):
                pipeline = pipeline or self._build()
                for part in _parts(plan, rows, self._most):
                    self._run(pipeline, plan, part)
            return {}
        except (RuntimeError, BadMediaError) as error:
            pipeline = None  # one failure leaves it invalid
            if failures := _undecodable(plan, rows):
                return failures
            raise PackError(f"DALI failed on a batch that packfmt.torch.Loader can read. {error}") from error
        finally:
            self._idle.put(pipeline)

    def _run(self, pipeline: Any, plan: RenderPlan, rows: slice) -> None:
        files = map(portable_bytes, map(bytes, plan.images[rows]), plan.backgrounds[rows].tolist())
        inputs: dict[str, Any] = {"encoded": [np.frombuffer(file, np.uint8) for file in files]}
        orientations = plan.orientations[rows]
        if self._may_be_turned:
            inputs["turns"] = STEPS[orientations].astype(np.int32)
        for number, output in enumerate(plan.outputs):
            patches = plan.patches(output, rows)
            given = _geometry(patches, plan.sizes[rows], orientations) if patches else {}
            if output.ops is not None and output.ops.size:
                given["ops"] = output.ops[rows].astype(np.float32)
            inputs |= {f"{name}{number}": values for name, values in given.items()}
        results = pipeline.run(**inputs)
        for result, output in zip(results, plan.outputs, strict=True):
            _copy(result, output, rows, self._stream)
        if self._stream:  # DALI reuses the results' memory once we let go of it
            self._stream.synchronize()

    def _build(self) -> Any:
        has_ops = any(recipe.augment for recipe in self._recipes)
        device_id = self._device.index if self._device.type == "cuda" else None
        define = pipeline_def(enable_conditionals=has_ops or self._may_be_turned)(lambda: self._results())
        pipeline = define(batch_size=self._most, num_threads=self._threads, device_id=device_id, prefetch_queue_depth=1)
        pipeline.build()
        return pipeline

    def _results(self) -> tuple[Any, ...]:
        on_gpu = self._device.type == "cuda"
        # The index says which images are turned, and not their files. Pillow upsamples chroma with care.
        decoding: dict[str, Any] = {
            "device": "mixed" if on_gpu else "cpu",
            "output_type": types.RGB,
            "adjust_orientation": False,
        }
        decoding |= {"jpeg_fancy_upsampling": True} if on_gpu else {}
        encoded = fn.external_source(name="encoded", dtype=types.UINT8, ndim=1)
        decodes_region = self._device.type in DECODES_REGIONS and len(self._recipes) == 1 and self._recipes[0].crop
        whole = None if decodes_region else fn.decoders.image(encoded, **decoding)
        turns = fn.external_source(name="turns") if self._may_be_turned else None
        results = []
        for number, recipe in enumerate(self._recipes):
            if recipe.crop:
                given = {name: fn.external_source(name=f"{name}{number}") for name in _GEOMETRY}
                region = {"start": given["corner"], "shape": given["extent"], "axis_names": "HW"}
                if decodes_region:
                    images = fn.decoders.image_slice(encoded, **region, **decoding)
                else:
                    images = fn.slice(whole, **region)
                images = self._cropped(images, recipe.crop, given, turns)
            elif turns is None:
                images = whole
            else:
                images = fn.flip(_transposed(whole, turns), vertical=turns[1], horizontal=turns[2])
            if any(map(possible_ops, recipe.augment)):
                images = augmented(images, recipe.augment, fn.external_source(name=f"ops{number}"))
            results.append(images)
        return tuple(results)

    def _cropped(self, images: Any, crop: Crop, given: dict[str, Any], turns: Any) -> Any:
        interpolation = crop.interpolations.get(self._name, crop.interpolation)
        images = fn.resize(
            images,
            size=given["size"],
            roi_start=given["start"],
            roi_end=given["end"],
            interp_type=_INTERPOLATIONS[interpolation],
            antialias=interpolation != "nearest",
        )
        images = fn.slice(
            _transposed(images, turns),
            start=given["shift"],
            shape=list(crop.size or ()),
            axis_names="HW",
            out_of_bounds_policy="pad",
            fill_values=list(Image().fill(self._name, crop)),
        )
        return fn.flip(images, horizontal=given["flip"])


def _parts(plan: RenderPlan, rows: slice, most_images: int) -> list[slice]:
    """Each has at most `most_images`, and beside its first image at most MOST_DECODED_BYTES."""
    decoded = np.cumsum(3 * plan.sizes[rows].prod(axis=1, dtype=np.int64))
    part_of = decoded // MOST_DECODED_BYTES + np.arange(len(decoded)) // most_images
    starts = rows.start + np.flatnonzero(np.diff(part_of, prepend=-1))
    return [slice(start, stop) for start, stop in pairwise([*starts.tolist(), rows.stop])]


def _transposed(images: Any, turns: Any) -> Any:
    """In a pipeline with conditionals, an `if` on `turns` divides the batch between its branches."""
    if turns is None:
        return images
    if turns[0]:
        images = fn.transpose(images, perm=[1, 0, 2], output_layout="HWC")
    return images


def _copy(result: Any, output: Output, rows: slice, stream: Any) -> None:
    """DALI's result is copied into torch's memory. Freeing DALI's own would make the whole GPU wait."""
    out, places = output.pixels, output.places[rows].tolist()
    if not isinstance(out, list) and places[-1] - places[0] + 1 == len(places):
        pairs = [(result.as_tensor(), out[places[0] : places[-1] + 1])]
    else:
        pairs = list(zip(result, map(out.__getitem__, places), strict=True))
    for decoded, target in pairs:
        if decoded.shape() != list(target.shape):
            raise RuntimeError("An image does not have the size that the index gives.")
        feed_ndarray(decoded, target, stream)


def _undecodable(plan: RenderPlan, rows: slice) -> Failures:
    """DALI does not say which image it failed on."""
    failures = {}
    for row in range(rows.start, rows.stop):
        image = stored_image(plan, row)
        try:
            ImageCodec(Image()).decode(image, np.empty((*image.size, 3), np.uint8))
        except BadMediaError as error:
            failures[row] = error
    return failures


def _geometry(patches: Patches, sizes: NDArray, orientations: NDArray) -> dict[str, NDArray]:
    """For each image: the pixels to decode, the region of those to resize, its size, and where it goes."""
    regions, views = (on_stored(rectangles, sizes, orientations) for rectangles in (patches.regions, patches.views))
    targets, is_sideways = patches.targets, orientations[:, None] >= 5
    is_empty = (targets[:, 2:] <= 0).any(axis=1, keepdims=True)  # all padding: put one pixel where it is not seen
    start = np.where(is_empty, 0, regions[:, :2] - views[:, :2])
    end = start + np.where(is_empty, 1, regions[:, 2:])
    # Resizing reverses an axis at no cost if its region ends before it starts.
    is_reversed = np.where(is_sideways, STEPS[orientations, :0:-1], STEPS[orientations, 1:])
    return {
        "corner": views[:, :2].astype(np.int32),
        "extent": views[:, 2:].astype(np.int32),
        "start": np.where(is_reversed, end, start).astype(np.float32),
        "end": np.where(is_reversed, start, end).astype(np.float32),
        "size": np.where(is_empty, 1, np.where(is_sideways, targets[:, :1:-1], targets[:, 2:])).astype(np.float32),
        "shift": np.where(is_empty, 1, -targets[:, :2]).astype(np.int32),
        "flip": patches.geometry.flips.astype(np.int32),
    }


def can_decode(recipe: Recipe) -> bool:
    """Whether its geometry is a box of one size and a flip. The core makes all else."""
    crop = recipe.crop
    if recipe.moves_pixels or recipe.scale not in (None, 1):
        return False
    if not crop:
        return True
    is_a_box = crop.size is not None and len(crop.parts) == 1 and not crop.turn and isinstance(crop.flip, bool)
    return is_a_box and all(one in _INTERPOLATIONS for one in (crop.interpolation, *crop.interpolations.values()))


def possible_ops(augmentation: Augmentation) -> list[list[Op]]:
    """For each of its ops, what that may be. Refuses what DALI's operators cannot do."""
    if isinstance(augmentation, RandomAffine):
        return []
    if isinstance(augmentation, ColorJitter):
        return [list(augmentation.ranges)] * len(augmentation.ranges)
    for kind, op in ((RandomGrayscale, Op.GREY), (GaussianBlur, Op.BLUR), (RandomSolarize, Op.SOLARIZE)):
        if isinstance(augmentation, kind):
            return [[op]]
    raise UsageError(
        f"packfmt.dali.Loader has no {type(augmentation).__name__}. Use packfmt.torch.Loader, or DALI's own "
        "nvidia.dali.auto_aug in a pipeline over packfmt.dali.Source."
    )


def augmented(images: Any, augment: Sequence[Augmentation], ops: Any) -> Any:
    """For a pipeline with conditionals, in which an `if` divides the batch between its branches."""
    place = 0
    for augmentation in augment:
        for kinds in possible_ops(augmentation):
            chosen, number = fn.cast(ops[place, 0], dtype=types.INT32), ops[place, 1]
            for op in kinds:
                if chosen == int(op):
                    images = _step(images, op, number, augmentation)
            place += 1
    return images


def _step(images: Any, op: Op, number: Any, augmentation: Augmentation) -> Any:
    if isinstance(augmentation, GaussianBlur):
        return fn.gaussian_blur(images, sigma=number, window_size=list(augmentation.kernel_size[::-1]))
    values = fn.cast(images, dtype=types.FLOAT)
    if op == Op.SOLARIZE:
        values = _choose(values >= number, 255 - values, values)
    elif op == Op.HUE:
        values = _with_hue_shifted(values, number)
    elif op == Op.BRIGHTNESS:
        values = number * values
    elif op == Op.CONTRAST:
        mean = math.floor(fn.reductions.mean(_luma(values)) + 0.5)
        values = mean + number * (values - mean)
    else:  # a grey step's number is 0, and so it is a saturation of 0
        luma = _luma(values)
        values = luma + number * (values - luma)
    return fn.reshape(fn.cast(math.floor(values), dtype=types.UINT8), layout="HWC")  # the cast saturates


def _choose(condition: Any, first: Any, second: Any) -> Any:
    return second + condition * (first - second)


def _luma(values: Any) -> Any:
    return math.floor(0.299 * values[:, :, 0:1] + 0.587 * values[:, :, 1:2] + 0.114 * values[:, :, 2:3] + 0.5)


def _with_hue_shifted(values: Any, turns: Any) -> Any:
    """Through Pillow's HSV of bytes. DALI's own hue turns in another colour space, and gives other colours."""
    red, green, blue = values[:, :, 0:1], values[:, :, 1:2], values[:, :, 2:3]
    high = math.max(math.max(red, green), blue)
    span = high - math.min(math.min(red, green), blue)
    angle = _choose(green == high, 2 * span + blue - red, 4 * span + red - green)
    angle = _choose(red == high, green - blue + (green < blue) * 6 * span, angle)
    shift = _choose(turns < 0, math.ceil(255 * turns), math.floor(255 * turns))
    hue = _modulo(math.floor(255 * angle / math.max(6 * span, 1.0)) + shift, 256)
    chroma = high * math.floor(255 * span / math.max(high, 1.0)) / 255
    sixths = _modulo(hue * (6 / 255) + types.Constant([5.0, 3.0, 1.0], shape=[1, 1, 3], layout="HWC"), 6)
    return high - chroma * math.clamp(math.min(sixths, 4 - sixths), 0.0, 1.0) + 0.5


def _modulo(values: Any, period: int) -> Any:
    return values - period * math.floor(values / period)
