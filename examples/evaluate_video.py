"""The usual test of a video model: the mean score of ten clips with three crops each.

python examples/evaluate_video.py videos.pack
"""

import sys

import torch
from video_model import small_3d_cnn

import packfmt.torch

device = "cuda" if torch.cuda.is_available() else "cpu"
loader = packfmt.torch.Loader(
    sys.argv[1],
    batch_size=10,
    shuffle=False,
    clip=packfmt.Clip(8, start="uniform", per_video=10),
    views={"crops": packfmt.View(packfmt.ThreeCrop(64, resize=64))},
    dtype=torch.float32,
    device=device,
)
labels = torch.from_numpy(loader.dataset.column("label")).to(device)
classes = int(labels.max()) + 1
model = small_3d_cnn(classes).to(device).eval()  # load your weights here

scores, seen = torch.zeros(len(labels), classes, device=device), 0
with torch.no_grad():
    for batch in loader:
        crops = batch["crops"].flatten(0, 1)  # from [N, 3 crops, 3, T, H, W]
        scores.index_add_(0, batch["index"].repeat_interleave(3), model(crops).softmax(-1))
        seen += len(crops)
print(f"accuracy {(scores.argmax(1) == labels).float().mean():.1%} from {seen // len(labels)} views of each video")
