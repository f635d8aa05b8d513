"""A classifier in plain PyTorch.

python examples/train_torch.py train.pack
"""

import sys

import torch
from classifier import BATCH_SIZE, EPOCHS, PREPARATION, small_cnn

import packfmt.torch

device = "cuda" if torch.cuda.is_available() else "cpu"
loader = packfmt.torch.Loader(sys.argv[1], BATCH_SIZE, device=device, **PREPARATION)
model = small_cnn(len(loader.dataset.classes)).to(device, memory_format=torch.channels_last)
optimiser = torch.optim.AdamW(model.parameters())

for epoch in range(EPOCHS):
    for batch in loader:
        loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
print(loader.stats())
