"""DALI's CPU operators. Its colour twist is one linear step, which is less work than torchvision's jitter."""

from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug.rand_augment import rand_augment as dali_rand_augment

from benchmarks.recipes import BATCH, DINO, MEAN, SIMCLR, STD

FLOATS = {"mean": [255 * mean for mean in MEAN], "std": [255 * std for std in STD], "dtype": types.FLOAT}


def rand_augment(path, workers):
    def graph():
        files, labels = fn.readers.file(file_root=path, shuffle_after_epoch=True, name="reader")
        images = fn.resize(fn.decoders.image_random_crop(files), size=[224, 224], interp_type=types.INTERP_CUBIC)
        images = dali_rand_augment(images, 2, 9, shape=[224, 224], interp_type=types.INTERP_NN)
        return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **FLOATS), labels

    return _sizes(graph, workers)


def simclr(path, workers):
    return _views(path, workers, SIMCLR)


def dino(path, workers):
    return _views(path, workers, DINO)


def coco(path, workers):
    def graph():
        how = {"annotations_file": f"{path}/instances.json", "ratio": True, "shuffle_after_epoch": True}
        files, boxes, labels = fn.readers.coco(file_root=path, name="reader", **how)
        images = fn.resize(fn.decoders.image(files), size=[640, 640], mode="not_larger")
        flip, shares = fn.random.coin_flip(), fn.cast(images.shape()[1::-1], dtype=types.FLOAT) / 640
        boxes = fn.bb_flip(boxes, horizontal=flip) * fn.cat(shares, shares) + fn.cat((1 - shares) / 2, 0 * shares)
        return (
            fn.crop_mirror_normalize(images, crop=[640, 640], mirror=flip, out_of_bounds_policy="pad", **FLOATS),
            boxes,
            labels,
        )

    return _sizes(graph, workers)


def _views(path, workers, views):
    def view(images, side, scale):
        images = fn.random_resized_crop(images, size=[side, side], random_area=list(scale))
        if fn.random.coin_flip(probability=0.8):
            ranges = {"brightness": [0.6, 1.4], "contrast": [0.6, 1.4], "saturation": [0.8, 1.2], "hue": [-36, 36]}
            images = fn.color_twist(images, **{name: fn.random.uniform(range=ranges[name]) for name in ranges})
        if fn.random.coin_flip(probability=0.2):
            images = fn.hsv(images, saturation=0)
        if fn.random.coin_flip():
            images = fn.gaussian_blur(images, sigma=fn.random.uniform(range=[0.1, 2]))
        return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **FLOATS)

    def graph():
        files, labels = fn.readers.file(file_root=path, shuffle_after_epoch=True, name="reader")
        images = fn.decoders.image(files)
        return labels, *(view(images, side, scale) for side, scale, count in views for _ in range(count))

    return _sizes(graph, workers)


def _sizes(graph, workers):
    pipeline = pipeline_def(graph, enable_conditionals=True)(batch_size=BATCH, num_threads=workers, device_id=None)
    pipeline.build()
    return lambda: (len(pipeline.run()[0]) for _ in range(pipeline.epoch_size("reader") // BATCH))
