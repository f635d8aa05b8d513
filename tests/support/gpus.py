"""Marks for the tests that need GPUs. `make gpu-check` runs those with the mark "gpu"."""

import pytest
import torch


def needs_gpus(count):
    reason = "needs a GPU" if count == 1 else f"needs {count} GPUs"
    return [pytest.mark.gpu, pytest.mark.skipif(torch.cuda.device_count() < count, reason=reason)]


DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpus(1))]
