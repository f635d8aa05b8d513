"""A torchvision detector. It first packs COCO's photos and boxes, unless the pack is there.

python examples/train_detector.py coco/val2017 coco/annotations/instances_val2017.json coco.pack
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import torch
import torchvision

import packfmt.torch
from packfmt import augment as A

SIDE = 192  # 640 for a real run

photos, annotations, pack = map(Path, sys.argv[1:])
if not pack.exists():
    coco, objects = json.loads(annotations.read_bytes()), defaultdict(list)
    for annotation in coco["annotations"]:
        if not annotation["iscrowd"]:
            objects[annotation["image_id"]].append(annotation)
    schema = {
        "image": packfmt.Image(),
        "boxes": packfmt.Boxes("xywh", companions=["labels"]),
        "labels": packfmt.Array("int64", (None,)),
    }
    with packfmt.Writer(pack, schema, shuffle=True) as writer:
        for photo in coco["images"]:
            boxes, labels = ([one[key] for one in objects[photo["id"]]] for key in ("bbox", "category_id"))
            writer.write({"image": photos / photo["file_name"], "boxes": boxes, "labels": labels})

device = "cuda" if torch.cuda.is_available() else "cpu"
crop, augment = packfmt.Letterbox(SIDE, flip=True), [A.ColorJitter(0.3, 0.3, 0.3, 0.02)]
loader = packfmt.torch.Loader(pack, 4, crop=crop, augment=augment, dtype=torch.float32, device=device)
model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
    weights_backbone=None, min_size=SIDE, max_size=SIDE, box_batch_size_per_image=32
).to(device)
optimiser = torch.optim.AdamW(model.parameters(), 1e-4)

for epoch in range(2):
    for batch in loader:
        targets = [
            {"boxes": torchvision.ops.box_convert(boxes, "xywh", "xyxy"), "labels": labels}
            for boxes, labels in zip(batch["boxes"], batch["labels"], strict=True)
        ]
        loss = sum(model(batch["image"], targets).values())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
