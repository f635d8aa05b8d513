"""The classifier with DALI decoding, mixed precision, and DataParallel over all GPUs.

python examples/train_dali.py train.pack
"""

import sys

import torch
from classifier import BATCH_SIZE, EPOCHS, PREPARATION, small_cnn

import packfmt.dali

device = "cuda" if torch.cuda.is_available() else "cpu"
half = torch.float16 if device == "cuda" else torch.bfloat16
loader = packfmt.dali.Loader(sys.argv[1], BATCH_SIZE, device=device, dtype=half, **PREPARATION)
model = torch.nn.DataParallel(small_cnn(len(loader.dataset.classes)).to(device))
optimiser = torch.optim.AdamW(model.parameters())
scaler = torch.amp.GradScaler(device, enabled=device == "cuda")

for epoch in range(EPOCHS):
    for batch in loader:
        with torch.autocast(device, half):
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
