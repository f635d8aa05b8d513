"""A 3D conv net on random clips.

python examples/train_clips.py videos.pack
"""

import sys

import torch
from video_model import small_3d_cnn

import packfmt.torch

device = "cuda" if torch.cuda.is_available() else "cpu"
loader = packfmt.torch.Loader(
    sys.argv[1],
    batch_size=8,
    clip=packfmt.Clip(8, stride=2, per_video=2),
    crop=packfmt.RandomResizedCrop(56, scale=(0.5, 1), flip=True),
    dtype=torch.float32,
    device=device,
)
classes = int(loader.dataset.column("label").max()) + 1
model = small_3d_cnn(classes).to(device)
optimiser = torch.optim.AdamW(model.parameters())

for epoch in range(2):
    for batch in loader:
        loss = torch.nn.functional.cross_entropy(model(batch["video"]), batch["label"])  # [N, 3, T, H, W]
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
