"""Random clips from the video files themselves. It needs FFmpeg's shared libraries."""

from functools import cache
from pathlib import Path

import numpy as np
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


class Steps(torch.utils.data.Dataset):
    """As LeRobot reads them: a worker keeps each file's decoder, and seeks approximately. The actions are in memory."""

    def __init__(self, path):
        self.episodes = sorted(Path(path).glob("*.action.npy"))
        self.actions = torch.from_numpy(np.stack([np.load(episode) for episode in self.episodes]))
        self.crop = v2.RandomResizedCrop(224, (0.8, 1))

    def __len__(self):
        return self.actions.shape[:2].numel()

    def __getitem__(self, index):
        episode, step = divmod(index, self.actions.shape[1])
        files = (str(self.episodes[episode]).replace("action.npy", f"{camera}.mp4") for camera in ("front", "wrist"))
        frames = [self.crop(_decoder(file).get_frames_at([step]).data) for file in files]
        return *frames, self.actions[episode, torch.arange(step + 1, step + 17).clamp(max=self.actions.shape[1] - 1)]


@cache
def _decoder(path):
    return VideoDecoder(path, seek_mode="approximate")


def steps(path, workers):
    return sizes_from(Steps(path), workers, batch_size=16, shuffle=True, persistent_workers=True)
