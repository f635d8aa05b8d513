"""Random clips from the video files themselves. It needs FFmpeg's shared libraries."""

import torch
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import v2

from benchmarks.readers.common import mixed_files, sizes_from

AUGMENT = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])


class Clips(torch.utils.data.Dataset):
    def __init__(self, path, seek_mode):
        self.files, self.seek_mode = mixed_files(path), seek_mode

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        path, label = self.files[index]
        decoder = VideoDecoder(path, seek_mode=self.seek_mode, num_ffmpeg_threads=1)
        start = int(torch.randint(len(decoder) - 40, ()))  # the approximate count may be a little too high
        return AUGMENT(decoder.get_frames_in_range(start, start + 32).data).transpose(0, 1), label


def clips(path, workers, batch_size, seek_mode):
    return sizes_from(Clips(path, seek_mode), workers, batch_size=batch_size, shuffle=True, persistent_workers=True)
