"""DALI's CPU operators."""

from itertools import count

from nvidia.dali import fn, pipeline_def, types

from benchmarks.pixels import BATCH

WORKS = ("progressive", "masked", "png", "large")


def read(path, work, workers):
    def files_in(kind):
        return fn.readers.file(file_root=f"{path}/{kind}", shuffle_after_epoch=True)[0]

    @pipeline_def(batch_size=BATCH, num_threads=workers, device_id=None)
    def graph():
        files, flip = files_in("images"), fn.random.coin_flip()
        if work == "large":
            place = {f"crop_pos_{axis}": fn.random.uniform(range=(0, 1)) for axis in "xy"}
            return fn.flip(fn.decoders.image_crop(files, crop=(192, 192), **place), horizontal=flip)
        if work != "masked":
            return fn.flip(fn.resize(fn.decoders.image_random_crop(files), size=[224, 224]), horizontal=flip)
        corner, sides = fn.random_crop_generator(fn.peek_image_shape(files))
        region = {"start": corner, "shape": sides, "axis_names": "HW"}
        images = fn.resize(fn.decoders.image_slice(files, **region), size=[512, 512])
        masks = fn.decoders.image_slice(files_in("masks"), output_type=types.GRAY, **region)
        masks = fn.resize(masks, size=[512, 512], interp_type=types.INTERP_NN, antialias=False)
        return fn.flip(images, horizontal=flip), fn.cast(fn.flip(masks, horizontal=flip), dtype=types.INT64)

    pipeline = graph()
    return lambda: (len(pipeline.run()[0]) for _ in count())
