"""One media field of some samples, in all their views."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, shapes_of
from packfmt.base.errors import UsageError
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render.finishing import finish
from packfmt.codecs.render.reference import fill_pixel, pad, resampled
from packfmt.codecs.render.renderer import Renderer
from packfmt.format.records import Media
from packfmt.loading.batch.adapter import Adapter
from packfmt.loading.batch.params import ViewParams
from packfmt.transforms.geometry import Geometry
from packfmt.transforms.views import TransformParams

Part = range | NDArray
"""Some of the samples, in ascending order."""


class FieldPixels:
    """`values` has the memory that `fill` fills, under the batch's keys."""

    def __init__(self, adapter: Adapter, name: str, media: Media, view_params: Sequence[ViewParams]) -> None:
        spec, self._lookup_table = adapter.spec, adapter.lookup_table(name)
        self._field, plain = spec.media[name], {name: TransformParams()} if name in spec.whole else {}
        self._mosaics: dict[str, MosaicPixels] = {}
        self._followers: dict[str, tuple[TransformParams, list[NDArray]]] = {}
        for one in () if name in spec.whole else view_params:
            key, parts = spec.key_in(one.view_spec, name), one.params_for(name)
            if len(parts) > 1:
                self._mosaics[key] = MosaicPixels(adapter, name, key, media, parts)
            else:
                plain[key] = parts[0]
            if one.view_spec.recipes[name].only_moves and (moves := one.drawn[name].moves):
                self._followers[key] = parts[0], moves
        self._plain: list[Renderer] = []
        if plain:
            self._plain.append(Renderer(adapter.decoders[name], media, plain, adapter.allocate, self._lookup_table))
        self.renderers = [*self._plain, *(one for mosaic in self._mosaics.values() for one in mosaic.renderers)]
        self.values = {key: value for renderer in self._plain for key, value in renderer.values.items()}
        self.values |= {key: mosaic.value for key, mosaic in self._mosaics.items()}

    def share_decodings(self, firsts: NDArray) -> list[NDArray]:
        return [renderer.share_decodings(firsts) for renderer in self._plain]

    def fill(self, samples: Part) -> Failures:
        failures: Failures = {}
        for renderer in self._plain:
            failures |= renderer.fill(samples)
        for mosaic in self._mosaics.values():
            failures |= mosaic.fill(samples)
        for key, (params, moves) in self._followers.items():
            for row, pixels in _results(self.values[key], params, samples, self._field.holds_ids):
                if params.geometry:
                    pixels = pixels[tuple(map(slice, params.geometry.sizes[row]))]
                fill = fill_pixel(self._field, params.fill, self._lookup_table, pixels.dtype)
                pixels[...] = followed(pixels, [matrices[row] for matrices in moves], fill)
        return failures


class MosaicPixels:
    """Each part is drawn from other samples' images into the same memory. Any ops then work on the whole."""

    def __init__(self, adapter: Adapter, name: str, key: str, media: Media, parts: list[TransformParams]) -> None:
        if media.frames is not None and len(set(shapes_of(media.frames))) > 1:
            raise UsageError("A Mosaic of videos needs clips of one length. Give the loader a clip, such as Clip(8).")
        self._field, self._params, self._lookup_table = adapter.spec.media[name], parts[0], adapter.lookup_table(name)
        self._count, is_direct = len(media.images), parts[0].ops is None
        lookup_table = self._lookup_table if is_direct else None
        self.value: Any = None

        def memory(key: str, shape: tuple[int, ...], dtype: Any) -> Any:
            if self.value is None:
                self.value = adapter.allocate(
                    key, shape, dtype if self._lookup_table is None else self._lookup_table.dtype
                )
                self._canvas = self.value if is_direct else np.empty(shape, dtype)
            return self._canvas

        self.renderers = []
        for part, params in enumerate(parts):
            shown = media.map(partial(np.roll, shift=-part, axis=0))
            own = {key: replace(params, ops=None, pads=False)}
            self.renderers.append(Renderer(adapter.decoders[name], shown, own, memory, lookup_table))
        self._fill = fill_pixel(self._field, self._params.fill, lookup_table, self._canvas.dtype)

    def fill(self, samples: Part) -> Failures:
        canvases = list(_results(self._canvas, self._params, samples, self._field.holds_ids))
        for _, canvas in canvases:
            pad(canvas, self._fill)
        failures: Failures = {}
        for part, renderer in enumerate(self.renderers):
            failures |= {(at + part) % self._count: error for at, error in renderer.fill(samples).items()}
        if self._params.ops is not None:
            for (row, canvas), (_, out) in zip(
                canvases, _results(self.value, self._params, samples, False), strict=True
            ):
                pixels = canvas.repeat(3, axis=2) if self._field.holds_colours and canvas.shape[2] == 1 else canvas
                finish(pixels, self._params.ops[row], self._lookup_table, out)
        return failures


def followed(pixels: NDArray, moves: Sequence[NDArray], fill: Any = 0) -> NDArray:
    """A mask or a depth map, after the moves that its image makes among its ops."""
    whole = Geometry.whole(np.array([pixels.shape[:2]]))
    for matrix in moves:
        if (matrix != np.eye(2, 3)).any():
            pixels = resampled(pixels, whole.moved(matrix[None]), fill)
    return pixels


def _results(value: Any, params: TransformParams, samples: Part, holds_ids: bool) -> Iterator[tuple[int, NDArray]]:
    """Each image of these samples, with its row of the params."""
    rows = math.prod(params.shape)
    for sample in samples:
        image_shape = value[sample].shape[-2 if holds_ids else -3 :]
        for row, frames in enumerate(value[sample].reshape(rows, -1, *image_shape), sample * rows):
            yield from ((row, pixels) for pixels in frames)
