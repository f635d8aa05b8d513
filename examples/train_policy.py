"""A policy that predicts the next actions from a camera, on made-up episodes of a dot that moves to the middle.

python examples/train_policy.py episodes.pack
"""

import sys

import numpy as np
import torch
from torch import nn

import packfmt.torch

SIDE, FUTURE = 48, 8

rng = np.random.default_rng(0)
schema = {"camera": packfmt.Video(), "action": packfmt.Array("float32", (2,), per_frame=True)}
with packfmt.Writer(sys.argv[1], schema, fps=10, shuffle=True, overwrite=True) as writer:
    for _ in range(60):
        places = rng.uniform(-1, 1, 2) * 0.9 ** np.arange(rng.integers(15, 30))[:, None]
        distances = np.linalg.norm(np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j].T - places[:, None, None], axis=-1)
        frames = np.uint8(255 * (distances < 0.2))[..., None].repeat(3, axis=-1)
        writer.write({"camera": frames, "action": -places})

# Every step of every episode is a sample: one frame, and the actions from there on.
clip = packfmt.Clip(1, start="all", offsets={"action": range(FUTURE)})
loader = packfmt.torch.Loader(sys.argv[1], 64, clip=clip, dtype=torch.float32)
model = nn.Sequential(nn.Conv2d(3, 8, 8, 4), nn.ReLU(), nn.Flatten(), nn.LazyLinear(2 * FUTURE))
optimiser = torch.optim.AdamW(model.parameters())

for epoch in range(3):
    for batch in loader:
        predicted = model(batch["camera"][:, :, 0]).unflatten(1, (FUTURE, 2))
        loss = (predicted - batch["action"])[batch["action_valid"]].square().mean()  # none past an episode's end
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.4f}")
