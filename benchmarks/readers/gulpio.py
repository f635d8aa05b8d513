from pathlib import Path

import gulpio2.fileio
import torch

from benchmarks.readers.common import mixed_files, prepared, sizes_from

PER_CHUNK = 100


def write(source, destination, videos=False):
    items = (
        [sorted(burst.iterdir()) for burst in Path(source).glob("*/*")]
        if videos
        else [[Path(name)] for name, _ in mixed_files(source)]
    )
    gulpio2.fileio.img_to_jpeg_bytes = bytes  # so that it stores the same bytes as the others
    size = PER_CHUNK * (1 if videos else 100)
    for number, start in enumerate(range(0, len(items), size)):
        chunk = gulpio2.fileio.GulpChunk(f"{destination}/data_{number}.gulp", f"{destination}/meta_{number}.gmeta")
        with chunk.open("wb"):
            for key, paths in enumerate(items[start : start + size], start):
                chunk.append(str(key), {"frames": len(paths)}, [path.read_bytes() for path in paths])


class Items(torch.utils.data.Dataset):
    def __init__(self, path, decode, frames):
        self.directory = gulpio2.fileio.GulpDirectory(path, jpeg_decoder=lambda data: prepared(data, decode))
        self.frames, self.decode = frames, decode

    def __len__(self):
        return len(self.directory.merged_meta_dict)

    def __getitem__(self, number):
        start = torch.randint(
            len(self.directory.merged_meta_dict[str(number)]["frame_info"]) - self.frames + 1, ()
        ).item()
        frames, _ = self.directory[str(number), start : start + self.frames]
        return torch.stack(frames, 1) if self.decode else sum(frames), 0


def read(path, decode, workers):
    return sizes_from(Items(path, decode, 1), workers, shuffle=True)


def clips(path, decode, workers, batch_size):
    return sizes_from(Items(path, decode, 32), workers, batch_size=batch_size, shuffle=True)
