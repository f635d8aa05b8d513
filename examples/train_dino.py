"""DINO's multi-crop: a student sees ten views of each image, and learns what a teacher says of the two large ones.

python examples/train_dino.py train.pack
"""

import copy
import sys

import torch
from classifier import small_cnn

import packfmt.torch
from packfmt import augment as A

colour = [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), A.RandomGrayscale(0.2), A.GaussianBlur(23, (0.1, 2), p=0.5)]
views = {
    "global": packfmt.View(packfmt.RandomResizedCrop(224, (0.4, 1), flip=True), colour, count=2),
    "local": packfmt.View(packfmt.RandomResizedCrop(96, (0.05, 0.4), flip=True), colour, count=8),
}
device = "cuda" if torch.cuda.is_available() else "cpu"
loader = packfmt.torch.Loader(sys.argv[1], 16, fields=["image"], views=views, mean=0.45, std=0.25, device=device)
student = small_cnn(256).to(device)
teacher, centre = copy.deepcopy(student).requires_grad_(False), 0
optimiser = torch.optim.AdamW(student.parameters())
is_other_view = ~torch.eye(2, 10, dtype=torch.bool, device=device)


def scores(model, images):
    """From [N, V, 3, H, W] to [N, V, K]."""
    return model(images.flatten(0, 1)).unflatten(0, images.shape[:2])


for epoch in range(2):
    for batch in loader:
        taught = scores(teacher, batch["global"])
        learnt = torch.cat([scores(student, batch[name]) for name in views], 1)
        losses = -((taught - centre) / 0.04).softmax(-1) @ (learnt / 0.1).log_softmax(-1).mT  # [N, 2, 10]
        loss = losses[:, is_other_view].mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        centre = 0.9 * centre + 0.1 * taught.mean((0, 1))
        for slow, fast in zip(teacher.parameters(), student.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.004)
    print(f"epoch {epoch}: loss {loss.item():.3f}")
