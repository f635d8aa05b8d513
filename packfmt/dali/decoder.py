"""Decoding, cropping, flipping and augmenting one media field of a batch with DALI."""

import queue
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.plugin.pytorch import feed_ndarray

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, PackError
from packfmt.codecs.image.codec import ImageCodec
from packfmt.codecs.image.orientation import STEPS, on_stored
from packfmt.codecs.image.portable import portable_bytes
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render.plan import Output, Patches, RenderPlan
from packfmt.codecs.render.reference import stored_image
from packfmt.dali.augmenting import augmented, possible_ops
from packfmt.fields import Image
from packfmt.loading.batch.spec import ViewSpec
from packfmt.transforms.crops import Crop

# Asked for a region of a JPEG with subsampled chroma on a GPU, nvImageCodec 0.9 falls back to the CPU.
DECODES_REGIONS = ("cpu",)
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
        on_stream: Callable[[], AbstractContextManager[Any]],
        *,
        may_be_turned: bool,
    ) -> None:
        self._may_be_turned = may_be_turned
        self._name, self._most, self._device, self._on_stream = name, most_images, device, on_stream
        self._view_specs = [
            one for one in view_specs for _ in range(one.count_of_each)
        ]  # one for each output of a plan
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
            with self._on_stream():
                pipeline = pipeline or self._build()
                for start in range(rows.start, rows.stop, self._most):
                    self._run(pipeline, plan, slice(start, min(start + self._most, rows.stop)))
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
        stream = torch.cuda.current_stream(self._device) if self._device.type == "cuda" else None
        results = pipeline.run(**inputs)
        for result, output in zip(results, plan.outputs, strict=True):
            _copy(result, output, rows, stream)
        if stream:  # DALI reuses the results' memory once we let go of it
            stream.synchronize()

    def _build(self) -> Any:
        has_ops = any(view_spec.augment for view_spec in self._view_specs)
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
        decodes_region = (
            self._device.type in DECODES_REGIONS and len(self._view_specs) == 1 and self._view_specs[0].crop
        )
        whole = None if decodes_region else fn.decoders.image(encoded, **decoding)
        turns = fn.external_source(name="turns") if self._may_be_turned else None
        results = []
        for number, view_spec in enumerate(self._view_specs):
            if view_spec.crop:
                given = {name: fn.external_source(name=f"{name}{number}") for name in _GEOMETRY}
                region = {"start": given["corner"], "shape": given["extent"], "axis_names": "HW"}
                view = (
                    fn.decoders.image_slice(encoded, **region, **decoding)
                    if decodes_region
                    else fn.slice(whole, **region)
                )
                images = _transposed(self._resized(view, view_spec.crop, given), turns)
                images = self._padded(images, view_spec.crop, given)
            elif turns is None:
                images = whole
            else:
                images = fn.flip(_transposed(whole, turns), vertical=turns[1], horizontal=turns[2])
            if any(map(possible_ops, view_spec.augment)):
                images = augmented(images, view_spec.augment, fn.external_source(name=f"ops{number}"))
            results.append(images)
        return tuple(results)

    def _resized(self, images: Any, crop: Crop, given: dict[str, Any]) -> Any:
        interpolation = crop.interpolations.get(self._name, crop.interpolation)
        return fn.resize(
            images,
            size=given["size"],
            roi_start=given["start"],
            roi_end=given["end"],
            interp_type=_INTERPOLATIONS[interpolation],
            antialias=interpolation != "nearest",
        )

    def _padded(self, images: Any, crop: Crop, given: dict[str, Any]) -> Any:
        fill = list(Image().fill(self._name, crop))
        images = fn.slice(
            images,
            start=given["shift"],
            shape=list(crop.size),
            axis_names="HW",
            out_of_bounds_policy="pad",
            fill_values=fill,
        )
        return fn.flip(images, horizontal=given["flip"])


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
        "flip": patches.flips.astype(np.int32),
    }
