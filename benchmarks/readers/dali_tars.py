import tarfile
from pathlib import Path

from nvidia.dali import fn

from benchmarks.readers.dali_files import sizes_from_reader
from benchmarks.readers.tars import write_tars


def write(source, destination):
    for path in write_tars(source, destination):
        with tarfile.open(path) as tar:
            parts = [f"{member.name.split('.')[1]} {member.offset_data} {member.size} {member.name}" for member in tar]
        samples = [f"{image} {label}\n" for image, label in zip(parts[::2], parts[1::2], strict=True)]
        path.with_suffix(".idx").write_text(f"v1.2 {len(samples)}\n" + "".join(samples))


def read(path, decode, workers):
    tars, indexes = (sorted(map(str, Path(path).glob(pattern))) for pattern in ("*.tar", "*.idx"))
    options = {"paths": tars, "index_paths": indexes, "ext": ["jpg", "cls"], "random_shuffle": True}
    return sizes_from_reader(lambda name: fn.readers.webdataset(name=name, **options), decode, workers)
