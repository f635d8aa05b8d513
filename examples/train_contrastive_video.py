"""Contrastive video: one sparse clip and four dense ones from each video, and each clip in two views.

python examples/train_contrastive_video.py videos.pack
"""

import sys

import numpy as np
import torch
from torch.nn import functional
from video_model import small_3d_cnn

import packfmt.torch
from packfmt import augment as A

FRAMES = 8


def sparse_and_dense(count, rng):
    """The dense clips are the four quarters of the stretch that the sparse one covers."""
    dense = (rng.integers(max(count - 4 * FRAMES, 0) + 1) + np.arange(4 * FRAMES)) % count
    return np.vstack([dense[::4], dense.reshape(4, FRAMES)])


crop = packfmt.RandomResizedCrop(56, (0.4, 1), flip=True)
views = {"clips": packfmt.View(crop, [A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=0.8), A.RandomGrayscale(0.2)], count=2)}
device = "cuda" if torch.cuda.is_available() else "cpu"
loader = packfmt.torch.Loader(sys.argv[1], 4, clip=sparse_and_dense, views=views, mean=0.45, std=0.25, device=device)
model = small_3d_cnn(64).to(device)
optimiser = torch.optim.AdamW(model.parameters())

for epoch in range(2):
    for batch in loader:
        clips = batch["clips"].flatten(0, 2)  # from [N, 5, 2, 3, T, H, W]
        first, second = functional.normalize(model(clips)).unflatten(0, (-1, 2)).unbind(1)
        # A clip must find its other view among all clips, also among those of its own video.
        loss = functional.cross_entropy(first @ second.T / 0.1, torch.arange(len(first), device=device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
