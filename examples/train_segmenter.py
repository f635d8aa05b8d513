"""A torchvision segmenter, on a pack of images and masks.

packfmt build yolo/images/train2017 scenes.pack --masks yolo/masks/train2017
python examples/train_segmenter.py scenes.pack
"""

import sys

import torch
import torchvision

import packfmt.torch
from packfmt import augment as A

IGNORED = 255

device = "cuda" if torch.cuda.is_available() else "cpu"
crop = packfmt.RandomCrop(128, flip=True, zoom=(0.25, 1), pad_if_needed=True, fill=114, mask_fill=IGNORED)
augment = [A.ColorJitter(0.3, 0.3, 0.3, 0.02)]
loader = packfmt.torch.Loader(sys.argv[1], 4, crop=crop, augment=augment, mean=0.45, std=0.25, device=device)
model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=IGNORED).to(device)
optimiser = torch.optim.AdamW(model.parameters())

for epoch in range(2):
    for batch in loader:
        loss = torch.nn.functional.cross_entropy(model(batch["image"])["out"], batch["mask"], ignore_index=IGNORED)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
