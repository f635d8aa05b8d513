"""Decoding, cropping and flipping one media field of a batch with DALI."""

import queue
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.plugin.pytorch import feed_ndarray

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, PackError
from packfmt.codecs.pictures import PictureCodec
from packfmt.codecs.portable import portable_bytes
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render_plan import Cuts, RenderPlan
from packfmt.transforms.crops import Crop

# Asked for a region of a JPEG with subsampled chroma on a GPU, nvImageCodec 0.9 falls back to the CPU.
DECODES_REGIONS = ("cpu",)
_INTERPOLATIONS = {"nearest": types.INTERP_NN, "bilinear": types.INTERP_LINEAR, "bicubic": types.INTERP_CUBIC}
_PIPELINES = 2  # `run` returns only when its batch is done, so a second one feeds and decodes meanwhile


class DaliDecoder:
    """All frames of all clips go through one decoder, as one flat batch. The boxes are packfmt's, not DALI's."""

    channels: tuple[int, ...] = (3,)

    def __init__(
        self,
        crop: Crop | None,
        most_pictures: int,
        threads: int,
        device: torch.device,
        on_stream: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        self._crop, self._most, self._device, self._on_stream = crop, most_pictures, device, on_stream
        self._threads = -(-threads // _PIPELINES)
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(_PIPELINES):
            self._idle.put(None)  # built when first needed

    def dtype(self, plan: RenderPlan) -> Any:
        return torch.uint8

    def renders_at_once(self, plan: RenderPlan) -> bool:
        return True

    def render(self, plan: RenderPlan, rows: slice, out: Any) -> Failures:
        pipeline = self._idle.get()
        try:
            with self._on_stream():
                pipeline = pipeline or self._build()
                for start in range(rows.start, rows.stop, self._most):
                    self._run(pipeline, plan, slice(start, min(start + self._most, rows.stop)), out)
            return {}
        except (RuntimeError, BadMediaError) as error:
            pipeline = None  # one failure leaves it invalid
            if failures := _undecodable(plan, rows):
                return failures
            raise PackError(f"DALI failed on a batch that packfmt.torch.Loader can read. {error}") from error
        finally:
            self._idle.put(pipeline)

    def _run(self, pipeline: Any, plan: RenderPlan, rows: slice, out: Any) -> None:
        """DALI's output is copied into torch's memory. Freeing DALI's own would make the whole GPU wait."""
        encoded = [np.frombuffer(portable_bytes(data), np.uint8) for data in plan.pictures[rows]]
        cuts = plan.cuts(rows)
        (output,) = pipeline.run(encoded=encoded, **(_geometry(cuts) if cuts else {}))
        stream = torch.cuda.current_stream(self._device) if self._device.type == "cuda" else None
        pairs = zip(output, out[rows], strict=True) if isinstance(out, list) else [(output.as_tensor(), out[rows])]
        for decoded, target in pairs:
            if decoded.shape() != list(target.shape):
                raise RuntimeError("A picture does not have the size that the index gives.")
            feed_ndarray(decoded, target, stream)
        if stream:  # DALI reuses the output's memory once we let go of it
            stream.synchronize()

    def _build(self) -> Any:
        on_gpu = self._device.type == "cuda"
        pipeline = Pipeline(self._most, self._threads, self._device.index if on_gpu else None, prefetch_queue_depth=1)
        # Pillow leaves the orientation alone, and upsamples chroma with care.
        decoding: dict[str, Any] = {
            "device": "mixed" if on_gpu else "cpu",
            "output_type": types.RGB,
            "adjust_orientation": False,
        }
        decoding |= {"jpeg_fancy_upsampling": True} if on_gpu else {}
        with pipeline:
            encoded = fn.external_source(name="encoded", dtype=types.UINT8, ndim=1)
            pipeline.set_outputs(
                self._cropped(encoded, self._crop, decoding) if self._crop else fn.decoders.image(encoded, **decoding)
            )
        pipeline.build()
        return pipeline

    def _cropped(self, encoded: Any, crop: Crop, decoding: dict[str, Any]) -> Any:
        given = {
            name: fn.external_source(name=name)
            for name in ("corner", "extent", "start", "end", "size", "shift", "flip")
        }
        region = {"start": given["corner"], "shape": given["extent"], "axis_names": "HW"}
        if self._device.type in DECODES_REGIONS:
            pictures = fn.decoders.image_slice(encoded, **region, **decoding)
        else:
            pictures = fn.slice(fn.decoders.image(encoded, **decoding), **region)
        pictures = fn.resize(
            pictures,
            size=given["size"],
            roi_start=given["start"],
            roi_end=given["end"],
            interp_type=_INTERPOLATIONS[crop.interpolation],
            antialias=crop.interpolation != "nearest",
        )
        # Black goes where the box reaches outside the picture.
        pictures = fn.slice(
            pictures, start=given["shift"], shape=list(crop.size), axis_names="HW", out_of_bounds_policy="pad"
        )
        return fn.flip(pictures, horizontal=given["flip"])


def _undecodable(plan: RenderPlan, rows: slice) -> Failures:
    """DALI does not say which picture it failed on."""
    failures = {}
    for row in range(rows.start, rows.stop):
        height, width = plan.sizes[row].tolist()
        try:
            PictureCodec().decode(plan.pictures[row], (height, width), np.empty((height, width, 3), np.uint8))
        except BadMediaError as error:
            failures[row] = error
    return failures


def _geometry(cuts: Cuts) -> dict[str, NDArray]:
    """For each picture: the pixels to decode, the region of those to resize, its size, and where it goes."""
    regions, views, targets = cuts.regions, cuts.views, cuts.targets
    is_empty = (targets[:, 2:] <= 0).any(axis=1, keepdims=True)  # all padding: put one pixel where it is not seen
    start = np.where(is_empty, 0, regions[:, :2] - views[:, :2])
    return {
        "corner": views[:, :2].astype(np.int32),
        "extent": views[:, 2:].astype(np.int32),
        "start": start.astype(np.float32),
        "end": (start + np.where(is_empty, 1, regions[:, 2:])).astype(np.float32),
        "size": np.where(is_empty, 1, targets[:, 2:]).astype(np.float32),
        "shift": np.where(is_empty, 1, -targets[:, :2]).astype(np.int32),
        "flip": cuts.flips.astype(np.int32),
    }
