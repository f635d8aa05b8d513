"""The loader that decodes with DALI."""

import os
from typing import Any

import torch
from nvidia.dali import backend

from packfmt.base.errors import UsageError
from packfmt.dali.decoder import DaliDecoder, can_decode, possible_ops
from packfmt.format.layout import ORIENTATION
from packfmt.loading.batch.normalising import Normaliser
from packfmt.loading.batch.spec import BatchSpec
from packfmt.loading.buffer.budget import frames_per_sample
from packfmt.reading.pack import Pack
from packfmt.torch.convert import TorchAdapter, on_stream
from packfmt.torch.loader import Loader as TorchLoader

_MOST_FRAMES_AT_ONCE = 64  # for each sample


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

    def _checked_device(self, device: torch.device | str | int) -> torch.device:
        device = super()._checked_device(device)
        if device.type not in ("cpu", "cuda"):
            raise UsageError(f"DALI runs on a CPU or an NVIDIA GPU, not on {device}. Use packfmt.torch.Loader.")
        if device.type == "cuda" and not self._overlaps:
            raise UsageError("DALI calls CUDA from its own threads. For pin_memory=False, use packfmt.torch.Loader.")
        return device

    def close(self) -> None:
        super().close()
        self._adapter = None
        if self.device.type == "cuda":
            backend.ReleaseUnusedMemory()  # DALI's pool outlives its pipelines

    def _set_spec(self, spec: BatchSpec) -> None:
        for recipe in (recipe for view_spec in spec.view_specs for recipe in view_spec.recipes.values()):
            for augmentation in recipe.augment:
                possible_ops(augmentation)
        super()._set_spec(spec)

    def _new_adapter(self, device: torch.device) -> TorchAdapter:
        return DaliAdapter(self._spec, device, self._normaliser, self.batch_size, self.threads)


class DaliAdapter(TorchAdapter):
    def __init__(
        self, spec: BatchSpec, device: torch.device, normaliser: Normaliser, batch_size: int, threads: int
    ) -> None:
        super().__init__(spec, device, normaliser, overlap=True)
        selection = spec.selection
        # Masks and images of high bit depth must keep their values, raw pixels need no decoder, and on a CPU DALI
        # has none for H.264.
        for name, field in spec.media.items():
            is_plain = all(can_decode(view_spec.recipes[name]) for view_spec in spec.view_specs)
            if spec.decode and field.is_rgb and field.holds_image_files and is_plain:
                frames = frames_per_sample(selection, name, spec.clip).mean() if selection.videos([name]) else 1
                most = batch_size * min(int(frames), _MOST_FRAMES_AT_ONCE)
                may_be_turned = any(ORIENTATION in group.display_parts(name) for group in selection.groups([name]))
                self._lookup_tables[name] = None
                self.decoders[name] = DaliDecoder(
                    name, spec.view_specs, most, threads, device, self._stream, may_be_turned=may_be_turned
                )

    def allocate(self, key: str, shape: tuple[int, ...], dtype: Any) -> Any:
        if not isinstance(self.decoders.get(self.spec.field_of[key]), DaliDecoder):
            return super().allocate(key, shape, dtype)
        with on_stream(self._stream):
            return torch.empty(shape, dtype=dtype, device=self.device)
