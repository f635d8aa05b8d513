import io
import tarfile
from pathlib import Path

from benchmarks.readers.common import mixed_files

SHARDS = 16


def write_tars(source, destination):
    files, paths = mixed_files(source), [Path(destination) / f"{number:03d}.tar" for number in range(SHARDS)]
    for shard, path in enumerate(paths):
        with tarfile.open(path, "w") as tar:
            for number, (name, label) in enumerate(files[shard::SHARDS]):
                for suffix, data in (("jpg", Path(name).read_bytes()), ("cls", str(label).encode())):
                    member = tarfile.TarInfo(f"{shard}_{number}.{suffix}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    return paths
