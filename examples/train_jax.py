"""Train a small classifier with JAX, with each batch sharded over all devices, and resume after a stop.

python examples/train_jax.py train.pack run.npz
XLA_FLAGS=--xla_force_host_platform_device_count=4 python examples/train_jax.py train.pack run.npz
"""

import argparse
import json
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import packfmt

SIDE, WIDTH, RATE = 32, 16, 0.1


def loss_of(weights, batch):
    """Images come channels last, as JAX's convolutions like them. Padding counts for nothing."""
    layout = ("NHWC", "HWIO", "NHWC")
    features = jax.lax.conv_general_dilated(batch["image"], weights["kernel"], (2, 2), "SAME", dimension_numbers=layout)
    logits = jax.nn.relu(features).mean(axis=(1, 2)) @ weights["head"]
    losses = -jnp.take_along_axis(jax.nn.log_softmax(logits), batch["label"][:, None], axis=1)[:, 0]
    return losses.mean(where=batch["valid"])


@jax.jit
def step(weights, batch):
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    return jax.tree.map(lambda weight, gradient: weight - RATE * gradient, weights, gradients), loss


def save(path, weights, loader):
    np.savez(unfinished := path.with_suffix(".new.npz"), loader=json.dumps(loader.state_dict()), **weights)
    os.replace(unfinished, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--stop-after", type=int, help="Save and stop after so many steps.")
    arguments = parser.parse_args()

    loader = packfmt.Loader(
        arguments.pack,
        batch_size=4 * jax.local_device_count(),
        fields=["image", "label"],
        crop=packfmt.RandomResizedCrop(SIDE, flip=True),
        mean=0.45,
        std=0.25,
        pad_last=True,  # every batch has one shape, so the step is compiled once
        rank=jax.process_index(),
        world_size=jax.process_count(),
    )
    rng = np.random.default_rng(0)
    weights = {"kernel": rng.normal(0, 0.2, (3, 3, 3, WIDTH)), "head": np.zeros((WIDTH, len(loader.pack.classes)))}
    if arguments.checkpoint.exists():
        with np.load(arguments.checkpoint) as saved:
            weights = {name: saved[name] for name in weights}
            loader.load_state_dict(json.loads(saved["loader"].item()))

    mesh = Mesh(jax.devices(), ["data"])
    by_sample = NamedSharding(mesh, PartitionSpec("data"))
    weights, steps = jax.device_put(weights, NamedSharding(mesh, PartitionSpec())), 0
    for epoch in range(loader.epoch, arguments.epochs):
        for batch in loader:
            own = {name: batch[name] for name in ("image", "label", "valid")}
            sharded = jax.make_array_from_process_local_data(by_sample, own)
            weights, loss = step(weights, sharded)
            print(f"Epoch {epoch}: the loss is {loss:.6f} on {len(sharded['image'].devices())} devices.")
            if (steps := steps + 1) == arguments.stop_after:
                save(arguments.checkpoint, weights, loader)
                return
        save(arguments.checkpoint, weights, loader)


if __name__ == "__main__":
    main()
