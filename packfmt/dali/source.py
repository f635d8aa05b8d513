"""A source for one's own DALI pipeline."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from nvidia.dali import fn

from packfmt.base.arrays import NDArray, objects
from packfmt.base.bfloat16 import portable_dtype
from packfmt.base.errors import UsageError
from packfmt.base.workers import in_parallel
from packfmt.codecs.image.portable import portable_bytes, ppm_of, without_orientation
from packfmt.codecs.registry import codec_for
from packfmt.codecs.render.renderer import Renderer
from packfmt.codecs.video.h264_streams import as_mp4
from packfmt.fields import ValueField
from packfmt.format.layout import BACKGROUND, ORIENTATION
from packfmt.format.records import Media
from packfmt.loading.batch.spec import Batch
from packfmt.loading.buffer.budget import frames_per_sample
from packfmt.loading.loader import Loader
from packfmt.loading.state import Resumable
from packfmt.loading.stats import Stats
from packfmt.order.stages import Start
from packfmt.reading.pack import Pack, open_for_loading
from packfmt.transforms.clips import offsets_in

_HELD_BATCHES = 8  # with no_copy=True, DALI wants them kept for as long as they are queued


class Source(Resumable, AbstractContextManager["Source"]):
    """For `fn.external_source(source, num_outputs=len(fields), batch=True, batch_info=True)`, or `source.outputs()`.

    An image is its encoded bytes. With a video, each frame is a sample and the other fields are repeated
    for each frame, so the pipeline's batch size must be `pipeline_batch_size`. `fields` may also name
    "index", "frame_index", "draw", with `crop` "crop_box", and with `pad_last` "valid". The keywords are those of
    `packfmt.Loader`.

    A frame of H.264 comes as pixels. With `streams`, each clip is instead one sample: an MP4 file for
    `fn.decoders.video` on a GPU. The field "picks" then says which of the file's frames are the clip.
    """

    def __init__(
        self,
        pack: Pack | str | os.PathLike[str],
        batch_size: int,
        fields: Sequence[str] = ("image", "label"),
        *,
        streams: bool = False,
        **keywords: Any,
    ) -> None:
        for name in ("augment", "decode", "dtype", "mean", "std", "transform", "views"):
            if name in keywords:
                raise UsageError(f"Source takes no {name}: the pipeline does that work.")
        self.fields = [fields] if isinstance(fields, str) else list(fields)
        self._streams = bool(streams)
        pack = open_for_loading(pack)
        videos = pack.selection.with_frames(self.fields)
        compressed = tuple(name for name in videos if name in pack.selection.packs[0].layout.with_key_frames)
        if offsets_in(keywords.get("clip")):
            raise UsageError("Source gives a sample for each frame, and so takes no offsets. Use packfmt.dali.Loader.")
        if streams and (len(videos) != 1 or not compressed or "picks" in pack.schema):
            raise UsageError(
                "streams needs one H.264 video as its only field with frames, and no stored field 'picks'."
            )
        stored = [name for name in self.fields if not (streams and name == "picks")]
        self._loader = loader = Loader(pack, batch_size, fields=stored, decode=False, **keywords)
        if compressed and not streams:
            loader._set_spec(replace(loader._spec, whole=compressed))
        self._cursor, self.pack, self.batch_size = loader._cursor, loader.pack, loader.batch_size
        if videos and keywords.get("clip") is None:
            raise UsageError("A DALI batch has a fixed size, so a video needs `clip`, such as packfmt.Clip(16).")
        self._check_crop()
        for name, is_given in (("crop_box", loader.crop), ("frame_index", videos), ("draw", loader._spec.has_draws)):
            if name in self.fields and not is_given:
                raise UsageError(f"There is no {name!r}: crop_box needs `crop`, frame_index a video, and draw repeats.")
        self._videos, self._frames = videos, 1
        if videos and not streams:
            self._frames = int(frames_per_sample(self.pack.selection, videos[0], keywords["clip"]).max(initial=1))
        self.pipeline_batch_size = self.batch_size * self._frames
        self._origin: tuple[int, Start] | None = None
        """One of DALI's epoch numbers, and where it starts."""
        self._chosen = self._draining = self._iterated = False
        self._delivered: int | None = None
        self._expected: tuple[int, int] | None = None
        self._batches: Iterator[Batch] = iter(())
        self._held: deque[Any] = deque(maxlen=_HELD_BATCHES)

    def _check_crop(self) -> None:
        spec = self._loader._spec
        if isinstance(spec.crop, Mapping) or spec.depends_on_its_batch:
            raise UsageError("Source takes one crop of one size. For any other, use packfmt.dali.Loader.")
        if spec.crop and (spec.crop.turn or isinstance(spec.crop.flip, str)) and "to_source" not in self.fields:
            raise UsageError('crop_box cannot tell of turns and vertical flips. Add "to_source" to the fields.')
        if "to_source" in self.fields and not (spec.crop or "to_source" in spec.fields):
            raise UsageError("There is no 'to_source' without `crop`.")
        if spec.has_instance_masks:
            raise UsageError("Source cannot give InstanceMasks. Use packfmt.dali.Loader, or leave them out.")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_expected": None, "_batches": iter(()), "_held": deque(maxlen=_HELD_BATCHES)}

    def __bool__(self) -> bool:
        return True  # DALI tests sources for truth, and an empty one is still a source

    def __call__(self, info: Any) -> list[Any]:
        if self._draining:
            raise StopIteration
        if not hasattr(info, "iteration") or hasattr(info, "idx_in_batch"):
            raise UsageError("Give fn.external_source both batch=True and batch_info=True, or use source.outputs().")
        if self._expected != (info.epoch_idx, info.iteration):
            self._seek(info.epoch_idx, info.iteration)
        self._expected = None
        batch = next(self._batches)
        self._expected = (info.epoch_idx, info.iteration + 1)
        outputs = [self._output(name, batch) for name in self.fields]
        self._held.append(outputs)
        return outputs

    def outputs(self, **keywords: Any) -> list[Any]:
        """Inside a pipeline's definition: one node for each field. The keywords go to `fn.external_source`."""
        keywords.setdefault("no_copy", True)
        return list(fn.external_source(self, num_outputs=len(self.fields), batch=True, batch_info=True, **keywords))

    def iterate(self, pipeline: Any) -> Iterator[Any]:
        """The next epoch, as `pipeline.run()` gives it. Here `break`, `set_epoch` and `state_dict` are exact."""
        if self._origin:  # DALI starts afresh only after the source has ended
            self._draining = True
            try:
                while True:
                    pipeline.run()
            except StopIteration:
                pipeline.reset()
            finally:
                self._draining = False
        self._chosen = self._iterated = True
        self._expected, self._delivered = None, 0
        while True:
            try:
                outputs = pipeline.run()
            except StopIteration:
                return
            if self._delivered is not None:
                self._delivered += 1
            yield outputs

    def set_epoch(self, epoch: int) -> None:
        # DALI's iterators start on the next epoch before the script asks for it.
        if self._delivered is not None or not self._expected or epoch != self.epoch:
            self._refuse_if_ahead("its next batches are of another epoch. Call set_epoch before you make the iterator")
            super().set_epoch(epoch)
            self._chosen, self._delivered = True, None

    def state_dict(self, delivered: int | None = None) -> dict[str, Any]:
        """Without `iterate`, give `delivered`, the batches taken from the pipeline in this epoch: DALI reads ahead."""
        # The source may have ended the epoch while DALI still holds its last batches.
        if delivered is None and self._cursor.batches and not self._iterated:
            raise UsageError(
                "DALI has read ahead, so this state would skip batches that you have not had. "
                "Give state_dict(delivered=n), or loop over source.iterate(pipeline)."
            )
        return super().state_dict(self._delivered if delivered is None else delivered)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._refuse_if_ahead("its next batches ignore the state. Call load_state_dict before you make the iterator")
        super().load_state_dict(state)
        self._chosen, self._delivered = True, None

    def stats(self, *, reset: bool = False) -> Stats:
        """Those of `packfmt.Loader`."""
        return self._loader.stats(reset=reset)

    def close(self) -> None:
        """End the threads, and free what was read ahead."""
        self._batches, self._expected = iter(()), None
        self._loader.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _refuse_if_ahead(self, consequence: str) -> None:
        if self._expected and not self._iterated:
            raise UsageError(f"DALI has read ahead, so {consequence}, or loop over source.iterate(pipeline).")

    def _seek(self, dali_epoch: int, iteration: int) -> None:
        """A new epoch, or a pipeline that was restored from a checkpoint of DALI's own."""
        begins_the_chosen = self._chosen and not iteration
        if begins_the_chosen or self._origin is None:
            self._origin = (dali_epoch if begins_the_chosen else 0), self._cursor.peek()
            self._chosen = False
        first, start = self._origin
        if dali_epoch != first:
            start = self._cursor.fresh(max(start.epoch + dali_epoch - first, 0))
        stage = start.stages[-1]
        self._cursor.refuse_an_empty_epoch()
        if not start.batches_left:  # a restored state has finished this epoch
            self._cursor.set_epoch(start.epoch + 1)
        if stage.batches + iteration >= start.total_batches:
            raise StopIteration
        stages = (*start.stages[:-1], replace(stage, batches=stage.batches + iteration))
        self._cursor.go_to(start.epoch, stages, start.variant)
        self._batches = iter(self._loader)

    def _output(self, name: str, batch: Batch) -> NDArray | list[NDArray]:
        if self._streams and name in (*self._videos, "picks", "frame_index", "frame_valid"):
            return self._of_streams(name, batch)
        values, schema = batch[name], self.pack.selection.schema
        if name in self._videos or (name in ("frame_index", "frame_valid") and name not in schema):
            return self._of_frames(name, batch)
        if isinstance(values, np.ndarray):
            values = values.astype(portable_dtype(values.dtype), copy=False)  # DALI has no bfloat16
        if np.ma.is_masked(values) and values.dtype.kind == "f":
            values = values.filled(np.nan)
        if isinstance(values, np.ndarray) and not np.ma.is_masked(values):
            return np.repeat(np.asarray(values), self._frames, axis=0)
        if name in schema.media:
            arrays = self._images(name, batch["index"], values)
        else:
            arrays = [_as_array(name, schema.value_fields[name], value) for value in values]
        return [array for array in arrays for _ in range(self._frames)]

    def _of_frames(self, name: str, batch: Batch) -> NDArray | list[NDArray]:
        if any(np.size(frames) != self._frames for frames in batch["frame_index"]):
            raise UsageError("For DALI, the clip function must always choose the same number of frames.")
        schema = self.pack.selection.schema
        if name not in schema:
            return np.ravel(batch[name])
        if name in schema.series:
            clips = batch[name] if np.ndim(batch["frame_index"]) == 2 else chain.from_iterable(batch[name])
            return [_as_array(name, schema.value_fields[name], value) for clip in clips for value in clip]
        if schema.media[name].has_key_frames:
            return [frame for clip in batch[name] for frame in clip.reshape(-1, *clip.shape[-3:])]
        frames = [frame for clip in batch[name] for frame in clip]
        return self._images(name, np.repeat(batch["index"], self._frames), frames)

    def _images(self, name: str, numbers: NDArray, files: Sequence[bytes]) -> list[NDArray]:
        """Files for DALI's decoder, or pixels where it cannot keep the values. `numbers` are their records.

        A file must give the same image whether or not the pipeline applies EXIF. So none states an orientation, and a
        turned photo comes as its upright pixels.
        """
        selection = self.pack.selection
        field = selection.schema.media[name]
        metadata = {
            attribute: selection.media_metadata(numbers, name, attribute)
            for attribute in ("height", "width", ORIENTATION, BACKGROUND)
        }
        media = Media(objects(zip(files)), metadata)
        if field.codec_name == "raw":
            return [np.frombuffer(pixels, field.dtype).reshape(*media.sizes[0], -1) for pixels in files]
        if not field.holds_image_files:
            decoded = self._decoded(name, numbers, media)
            return [pixels if pixels.ndim == 3 else pixels[..., None].astype(np.int32) for pixels in decoded]
        is_changed = (metadata[ORIENTATION] > 1) | (metadata[BACKGROUND] > 0)
        changed = iter(self._decoded(name, numbers[is_changed], media.map(lambda array: array[is_changed])))
        portable = [
            ppm_of(next(changed)) if needs_pixels else without_orientation(portable_bytes(file))
            for file, needs_pixels in zip(files, is_changed.tolist(), strict=True)
        ]
        return [np.frombuffer(file, np.uint8) for file in portable]

    def _decoded(self, name: str, numbers: NDArray, media: Media) -> list[NDArray]:
        if not len(numbers):
            return []
        renderer = Renderer(codec_for(self.pack.selection.schema.media[name]), media)
        each = [range(row, row + 1) for row in range(len(numbers))]
        for failures in in_parallel(renderer.fill, each, self._loader.threads):
            for row, error in failures.items():
                raise self.pack.selection.damage(numbers[row], name, error).error()
        return list(renderer.values["whole"])

    def _of_streams(self, name: str, batch: Batch) -> list[NDArray]:
        """DALI seeks in what it is given, which is not reliable in a bare stream."""
        if name in ("frame_index", "frame_valid"):
            return [frames.ravel() for frames in batch[name]]
        streams = batch[self._videos[0]]
        if name == "picks":
            return [stream.picks.ravel().astype(np.int32) for stream in streams]
        sizes = self.pack.selection.image_sizes(batch["index"], name).tolist()
        return [np.frombuffer(as_mp4(one, tuple(size)), np.uint8) for one, size in zip(streams, sizes, strict=True)]


def _as_array(name: str, field: ValueField, value: Any) -> NDArray:
    """What is not an array comes as the bytes that are stored for it."""
    stored = None if np.ma.is_masked(value) else field.validate_one(value)
    if stored is None:
        raise UsageError(f"The field {name!r} holds nulls, and DALI cannot. Leave it out of `fields`.")
    if isinstance(stored, np.ndarray):
        return stored.astype(portable_dtype(stored.dtype), copy=False)
    _, heap = field.to_heap(objects([stored]))
    return np.frombuffer(heap[0], np.uint8)
