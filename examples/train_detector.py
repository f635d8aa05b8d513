"""A torchvision detector, trained on mosaics and scored by pycocotools.

packfmt build coco/val2017 coco.pack --labels coco/annotations/instances_val2017.json
python examples/train_detector.py coco.pack coco/annotations/instances_val2017.json

It scores the photos that it has trained on. A real run takes a second pack for that.
"""

import sys

import torch
import torchvision
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import packfmt.torch
from packfmt import augment as A

SIDE = 192  # 640 for a real run

pack, truth = packfmt.open(sys.argv[1]), COCO(sys.argv[2])
device = "cuda" if torch.cuda.is_available() else "cpu"
options = {"dtype": torch.float32, "device": device}
augment = [A.RandomAffine(5), A.ColorJitter(0.3, 0.3, 0.3, 0.02)]
loader = packfmt.torch.Loader(pack, 4, crop=packfmt.Mosaic(SIDE, flip=True), augment=augment, min_box=2, **options)
model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
    num_classes=1 + len(pack.classes),  # torchvision keeps the class 0 for the background
    weights_backbone=None,
    min_size=SIDE,
    max_size=SIDE,
    box_batch_size_per_image=32,
    box_score_thresh=0,
).to(device)
optimiser = torch.optim.AdamW(model.parameters(), 1e-4)

for epoch in range(2):
    for batch in loader:
        objects = zip(batch["boxes"], batch["box_label"], batch["box_crowd"], strict=True)
        targets = [{"boxes": boxes[~crowd], "labels": 1 + labels[~crowd]} for boxes, labels, crowd in objects]
        loss = sum(model(batch["image"], targets).values())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

results, class_ids = [], pack.info().get("class_ids") or range(len(pack.classes))
for batch in packfmt.torch.Loader(pack, 4, shuffle=False, crop=packfmt.Letterbox(SIDE), **options):
    with torch.no_grad():
        predictions = model.eval()(batch["image"])
    for found, image_id, matrix in zip(predictions, batch["image_id"].tolist(), batch["to_source"], strict=True):
        corners = found["boxes"].double().view(-1, 2, 2) @ matrix[:, :2].T + matrix[:, 2]
        boxes = torchvision.ops.box_convert(corners.flatten(1), "xyxy", "xywh")
        for box, label, score in zip(boxes.tolist(), found["labels"].tolist(), found["scores"].tolist(), strict=True):
            results.append({"image_id": image_id, "category_id": class_ids[label - 1], "bbox": box, "score": score})

scoring = COCOeval(truth, truth.loadRes(results), "bbox")
scoring.evaluate()
scoring.accumulate()
scoring.summarize()
print(f"AP {scoring.stats[0]:.3f}")
