"""A linear model on a mapped TensorDataset, visited by SkipSampler.

packfmt build x.npy rows.pack --labels y.npy --shuffle
python examples/train_tensors.py rows.pack
"""

import sys

import torch

import packfmt.torch

dataset = packfmt.torch.TensorDataset(sys.argv[1], fields=["x", "label"])
sampler = packfmt.torch.SkipSampler(dataset, distribution="cauchy", scale=4)
loader = torch.utils.data.DataLoader(dataset, batch_size=64, sampler=sampler)
model = torch.nn.Linear(dataset[0][0].numel(), int(dataset.tensors[1].max()) + 1)
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)

for epoch in range(2):
    for x, label in loader:
        loss = torch.nn.functional.cross_entropy(model(x.flatten(1).float()), label)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
