"""Decoding, cropping and flipping one media field of a batch with DALI."""

import math
import threading
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types
from torch.utils.dlpack import from_dlpack

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError
from packfmt.loading.pictures import Pictures
from packfmt.torch.convert import Pixels


class Decoder:
    """All frames of all clips go through one decoder, as one flat batch. The boxes are packfmt's, not DALI's."""

    def __init__(self, size: tuple[int, int] | None, most_pictures: int, threads: int, device: torch.device) -> None:
        self._size, self._most, self._threads, self._device = size, most_pictures, threads, device
        self._lock = threading.Lock()
        self._pipeline: Any = None

    def decode(self, pictures: Pictures) -> Pixels | list[Pixels]:
        is_video = pictures.chosen is not None
        encoded = [frame for clip in pictures.stored for frame in clip] if is_video else pictures.stored
        counts = [math.prod(shape[:-3]) for shape in pictures.shapes]
        inputs: dict[str, Any] = {
            name: np.repeat(values, counts, axis=0) for name, values in _geometry(pictures).items()
        }
        inputs["encoded"] = [np.frombuffer(data, np.uint8) for data in encoded]
        same_shape = len(set(pictures.shapes)) == 1
        with self._lock:
            parts = [
                self._run(
                    {name: values[start : start + self._most] for name, values in inputs.items()}, pictures, same_shape
                )
                for start in range(0, len(encoded), self._most)
            ]
        if same_shape:
            whole = parts[0] if len(parts) == 1 else torch.cat(parts)
            return Pixels(whole.view(len(counts), *pictures.shapes[0]), len(pictures.shapes[0]))
        frames = (frame for part in parts for frame in part)
        return [
            Pixels(torch.stack([next(frames) for _ in range(count)]).view(shape), len(shape))
            for count, shape in zip(counts, pictures.shapes, strict=True)
        ]

    def _run(self, inputs: dict[str, Any], pictures: Pictures, same_shape: bool) -> Any:
        try:
            self._pipeline = self._pipeline or self._build()
            (output,) = self._pipeline.run(**inputs)
        except RuntimeError as error:
            self._pipeline = None  # one failure leaves it invalid
            records = pictures.indices.tolist()
            raise PackError(
                f"DALI failed on a batch of the records {records}. packfmt.torch.Loader may read them. {error}"
            ) from error
        with self._device:
            if same_shape:
                return from_dlpack(output.as_tensor())
            return [from_dlpack(output[at]) for at in range(len(output))]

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
                self._cropped(encoded, decoding) if self._size else fn.decoders.image(encoded, **decoding)
            )
        pipeline.build()
        return pipeline

    def _cropped(self, encoded: Any, decoding: dict[str, Any]) -> Any:
        given = {
            name: fn.external_source(name=name)
            for name in ("corner", "extent", "start", "end", "size", "shift", "flip")
        }
        pictures = fn.decoders.image_slice(
            encoded, start=given["corner"], shape=given["extent"], axis_names="HW", **decoding
        )
        pictures = fn.resize(
            pictures,
            size=given["size"],
            roi_start=given["start"],
            roi_end=given["end"],
            interp_type=types.INTERP_LINEAR,
            antialias=True,
        )
        # Black goes where the box reaches outside the picture.
        pictures = fn.slice(
            pictures, start=given["shift"], shape=list(self._size or ()), axis_names="HW", out_of_bounds_policy="pad"
        )
        return fn.flip(pictures, horizontal=given["flip"])


def _geometry(pictures: Pictures) -> dict[str, NDArray]:
    """For each sample: the pixels to decode, the region of those to resize, its size, and where it goes."""
    if not (boxes := pictures.boxes):
        return {}
    regions, targets = boxes.visible(pictures.sizes)
    views = boxes.views(regions, pictures.sizes)
    is_empty = (targets[:, 2:] <= 0).any(axis=1, keepdims=True)  # all padding: put one pixel where it is not seen
    start = np.where(is_empty, 0, regions[:, :2] - views[:, :2])
    return {
        "corner": views[:, :2].astype(np.int32),
        "extent": views[:, 2:].astype(np.int32),
        "start": start.astype(np.float32),
        "end": (start + np.where(is_empty, 1, regions[:, 2:])).astype(np.float32),
        "size": np.where(is_empty, 1, targets[:, 2:]).astype(np.float32),
        "shift": np.where(is_empty, 1, -targets[:, :2]).astype(np.int32),
        "flip": boxes.flips.astype(np.int32),
    }
