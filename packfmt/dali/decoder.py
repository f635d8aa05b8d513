"""Decoding, cropping and flipping one media field of a batch with DALI."""

import math
import queue
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.plugin.pytorch import feed_ndarray

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, PackError
from packfmt.codecs.portable import portable_bytes
from packfmt.loading.pictures import Pictures
from packfmt.reading.values import undecodable
from packfmt.torch.convert import Pixels

# Asked for a region of a JPEG with subsampled chroma on a GPU, nvImageCodec 0.9 falls back to the CPU.
DECODES_REGIONS = ("cpu",)
_PIPELINES = 2  # `run` returns only when its batch is done, so a second one feeds and decodes meanwhile


class Decoder:
    """All frames of all clips go through one decoder, as one flat batch. The boxes are packfmt's, not DALI's."""

    def __init__(self, size: tuple[int, int] | None, most_pictures: int, threads: int, device: torch.device) -> None:
        self._size, self._most, self._device = size, most_pictures, device
        self._threads = -(-threads // _PIPELINES)
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(_PIPELINES):
            self._idle.put(None)  # built when first needed

    def decode(self, pictures: Pictures) -> Pixels | list[Pixels]:
        counts = [math.prod(shape[:-3]) for shape in pictures.shapes]
        inputs: dict[str, Any] = {
            name: np.repeat(values, counts, axis=0) for name, values in _geometry(pictures).items()
        }
        inputs["encoded"] = _encoded(pictures)
        shape = pictures.shapes[0]
        if len(set(pictures.shapes)) == 1:
            whole = torch.empty((len(counts), *shape), dtype=torch.uint8, device=self._device)
            self._fill(whole.view(-1, *shape[-3:]), inputs, pictures)
            return Pixels(whole, len(shape))
        samples = [torch.empty(shape, dtype=torch.uint8, device=self._device) for shape in pictures.shapes]
        self._fill([frame for sample in samples for frame in sample.view(-1, *sample.shape[-3:])], inputs, pictures)
        return [Pixels(sample, sample.ndim) for sample in samples]

    def _fill(self, frames: torch.Tensor | list[torch.Tensor], inputs: dict[str, Any], pictures: Pictures) -> None:
        """DALI's output is copied into torch's memory. Freeing DALI's own would make the whole GPU wait."""
        stream = torch.cuda.current_stream(self._device) if self._device.type == "cuda" else None
        pipeline = self._idle.get()
        try:
            pipeline = pipeline or self._build()
            for start in range(0, len(frames), self._most):
                part = slice(start, start + self._most)
                (output,) = pipeline.run(**{name: values[part] for name, values in inputs.items()})
                if isinstance(frames, torch.Tensor):
                    feed_ndarray(output.as_tensor(), frames[part], stream)
                else:
                    for at, frame in enumerate(frames[part]):
                        feed_ndarray(output[at], frame, stream)
                if stream:  # DALI reuses the output's memory once we let go of it
                    stream.synchronize()
        except RuntimeError as error:
            pipeline = None  # one failure leaves it invalid
            records = pictures.indices.tolist()
            raise PackError(
                f"DALI failed on a batch of the records {records}. packfmt.torch.Loader may read them. {error}"
            ) from error
        finally:
            self._idle.put(pipeline)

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
            interp_type=types.INTERP_LINEAR,
            antialias=True,
        )
        # Black goes where the box reaches outside the picture.
        pictures = fn.slice(
            pictures, start=given["shift"], shape=list(self._size or ()), axis_names="HW", out_of_bounds_policy="pad"
        )
        return fn.flip(pictures, horizontal=given["flip"])


def _encoded(pictures: Pictures) -> list[NDArray]:
    """Every picture and frame, as a file that DALI reads."""
    files: list[bytes] = []
    for number, stored in zip(pictures.indices, pictures.stored, strict=True):
        try:
            files += map(portable_bytes, [stored] if pictures.chosen is None else stored)
        except BadMediaError as error:
            raise undecodable(pictures.selection, number, error) from error
    return [np.frombuffer(data, np.uint8) for data in files]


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
