import packfmt


def read(path, decode, workers=None, batch_size=64, clip=None, **options):
    crop = packfmt.RandomResizedCrop(224, flip=True) if decode else None
    loader = packfmt.Loader(path, batch_size, decode=decode, crop=crop, clip=clip and packfmt.Clip(**clip), **options)
    return lambda: (len(batch["index"]) for batch in loader)


def build(path, destination, **options):
    return lambda: [packfmt.build(path, destination, **options).records]
