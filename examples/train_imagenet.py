"""A modern ImageNet recipe: RandAugment, repeated augmentation, MixUp or CutMix, and progressive resizing.

python examples/train_imagenet.py train.pack
"""

import sys

import torch
import torchvision
from torchvision.transforms import v2

import packfmt.torch
from packfmt import augment as A

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDES = (64, 96)  # one for each epoch; a real run might go from 128 to 224

device = "cuda" if torch.cuda.is_available() else "cpu"
augment = [A.RandAugment(2, 9, interpolation="bilinear", magnitude_std=1.5)]
loader = packfmt.torch.Loader(sys.argv[1], 32, augment=augment, repeats=3, mean=MEAN, std=STD, device=device)
classes = len(loader.dataset.classes)
mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=classes), v2.CutMix(num_classes=classes)])
model = torchvision.models.resnet18(num_classes=classes).to(device, memory_format=torch.channels_last)
optimiser = torch.optim.AdamW(model.parameters())

for epoch, side in enumerate(SIDES):
    loader.crop = packfmt.RandomResizedCrop(side, flip=True, interpolation="bicubic")
    for batch in loader:
        images, targets = mix(batch["image"], batch["label"])
        loss = torch.nn.functional.cross_entropy(model(images), targets, label_smoothing=0.1)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.3f} at {images.shape[-1]} px")
