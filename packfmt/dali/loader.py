"""The loader that decodes with DALI."""

import os
from collections.abc import Callable
from typing import Any

import torch

from packfmt.base.errors import UsageError
from packfmt.dali.decoder import Decoder
from packfmt.format.schema import Mask, raw_size
from packfmt.loading.batches import Batch
from packfmt.reading.pack import Pack
from packfmt.torch.convert import Converter
from packfmt.torch.loader import Loader as TorchLoader


class Loader(TorchLoader):
    """`packfmt.torch.Loader` with the same keywords (but `transform`) and batches, decoded by DALI.

    It decodes on the GPU if there is one, and with DALI's CPU operators if there is none or `device="cpu"`.
    """

    def __init__(
        self,
        pack: Pack | str | os.PathLike[str],
        batch_size: int,
        *,
        device: torch.device | str | int | None = None,
        **keywords: Any,
    ) -> None:
        if keywords.get("transform") is not None:
            raise UsageError(
                "packfmt.dali.Loader takes no transform. Use packfmt.dali.Source in a pipeline of your own."
            )
        default = "cuda" if torch.cuda.is_available() else "cpu"
        super().__init__(pack, batch_size, device=default if device is None else device, **keywords)
        if self.device.type not in ("cpu", "cuda"):
            raise UsageError(f"DALI runs on a CPU or an NVIDIA GPU, not on {self.device}. Use packfmt.torch.Loader.")
        if self.device.type == "cuda" and not self._overlaps:
            raise UsageError("DALI calls CUDA from its own threads. For pin_memory=False, use packfmt.torch.Loader.")
        # Masks keep their ids only with nearest-neighbour resizing, and raw pixels need no decoder.
        media = self._recipe.media if self._recipe.decode else {}
        self._recipe.deferred = frozenset(
            n for n, field in media.items() if not isinstance(field, Mask) and not raw_size(field)
        )
        self._decoders: dict[tuple[str, torch.device], Decoder] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_decoders": {}}

    def close(self) -> None:
        super().close()
        self._decoders.clear()

    def _first_step(self, converter: Converter) -> Callable[[Batch], Batch]:
        recipe, decoders = self._recipe, {}
        for name in recipe.deferred:
            most = self.batch_size * min(recipe.frames_per_sample(name), 64)
            fresh = Decoder(recipe.crop.size if recipe.crop else None, most, self.threads, converter.device)
            decoders[name] = self._decoders.setdefault((name, converter.device), fresh)

        def decode(batch: Batch) -> Batch:
            with converter.on_stream():
                return converter.start(
                    batch | {name: decoder.decode(batch[name]) for name, decoder in decoders.items()}
                )

        return decode
