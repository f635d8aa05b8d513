from nvidia.dali import Pipeline, fn

from benchmarks.readers.common import BATCH


def read(path, decode, workers):
    return sizes_from_reader(
        lambda **options: fn.readers.file(file_root=path, shuffle_after_epoch=True, **options), decode, workers
    )


def sizes_from_reader(reader, decode, workers):
    with Pipeline(BATCH, workers, device_id=None) as pipeline:
        images, labels = reader(name="reader")
        if decode:
            images = fn.resize(fn.decoders.image_random_crop(images, device="cpu"), size=[224, 224])
            images = fn.flip(images, horizontal=fn.random.coin_flip())
        pipeline.set_outputs(images, labels)
    pipeline.build()
    return lambda: (len(pipeline.run()[0]) for _ in range(pipeline.epoch_size("reader") // BATCH))
