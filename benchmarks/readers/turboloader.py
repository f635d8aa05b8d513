"""TurboLoader reads one tar. It always decodes, and gives floats."""

import tarfile

import turboloader

from benchmarks.readers.common import BATCH, mixed_files


def write(source, destination):
    with tarfile.open(f"{destination}/photos.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, (name, _) in enumerate(mixed_files(source)):
            tar.add(name, f"{number}.jpg")


def read(path, decode, workers):
    options = {"image_size": 224, "output_format": "pytorch", "train_aug": True, "antialias": True}
    loader = turboloader.DataLoader(f"{path}/photos.tar", BATCH, workers, shuffle=True, **options)
    return lambda: (len(images) for images, _ in loader)
