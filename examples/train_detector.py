"""A torchvision detector.

packfmt build coco/val2017 coco.pack --labels coco/annotations/instances_val2017.json
python examples/train_detector.py coco.pack
"""

import sys

import torch
import torchvision

import packfmt.torch
from packfmt import augment as A

SIDE = 192  # 640 for a real run

pack = packfmt.open(sys.argv[1])
device = "cuda" if torch.cuda.is_available() else "cpu"
crop, augment = packfmt.Letterbox(SIDE, flip=True), [A.ColorJitter(0.3, 0.3, 0.3, 0.02)]
loader = packfmt.torch.Loader(pack, 4, crop=crop, augment=augment, dtype=torch.float32, device=device)
model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
    num_classes=1 + len(pack.classes), weights_backbone=None, min_size=SIDE, max_size=SIDE, box_batch_size_per_image=32
).to(device)
optimiser = torch.optim.AdamW(model.parameters(), 1e-4)

for epoch in range(2):
    for batch in loader:
        objects = zip(batch["boxes"], batch["box_label"], batch["box_crowd"], strict=True)
        # torchvision keeps the class 0 for the background.
        targets = [{"boxes": boxes[~crowd], "labels": 1 + labels[~crowd]} for boxes, labels, crowd in objects]
        loss = sum(model(batch["image"], targets).values())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
