"""Where the GPU paths do their work. That they give the right pixels is tested beside the CPU's."""

import os
import re

import numpy as np
import pytest
import torch
from gpus import DEVICES, needs_gpus
from helpers import distance, encoded, run_python, synthetic_image

import packfmt
import packfmt.torch

CROP = packfmt.RandomResizedCrop(32, flip=True)
ONE_GPU = [pytest.param("cuda", marks=needs_gpus(1))]
EPOCHS = """
import sys, torch, packfmt
loader = getattr(packfmt, sys.argv[2]).Loader(
    sys.argv[1], 8, crop=packfmt.RandomResizedCrop(32), fields=sys.argv[4:], mean=0.5, device=sys.argv[3]
)
devices = {str(batch[sys.argv[4]].device) for _ in range(2) for batch in loader}
print(*devices, *(n for n in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(n)))
"""


@pytest.mark.parametrize("device", DEVICES)
def test_dali_decodes_where_it_is_asked_to(photo_pack, device):
    """The images have subsampled chroma, as all video frames do. The pixels would be right on either device."""
    pytest.importorskip("nvidia.dali")
    environment = {**os.environ, "DALI_NVIMGCODEC_LOG_LEVEL": "5"}
    log = run_python("-c", EPOCHS, photo_pack.path, "dali", device, "image", env=environment, with_errors=True)
    decoders = set(re.findall(r"(\w+_decoder) process", log))
    if device == "cpu":
        assert decoders == {"libjpeg_turbo_decoder"}
    else:
        assert "nvjpeg" in log
        assert [name for name in decoders if not name.startswith("nvjpeg")] == []
        assert "ROI decode" not in log


@pytest.mark.parametrize("adapter", [pytest.param(name, marks=needs_gpus(2)) for name in ("torch", "dali")])
def test_a_rank_touches_no_other_ranks_gpu(photo_pack, adapter):
    if adapter == "dali":
        pytest.importorskip("nvidia.dali")
    assert run_python("-c", EPOCHS, photo_pack.path, adapter, "cuda:1", "image").split() == ["cuda:1", "1"]


@pytest.mark.parametrize("device", ONE_GPU)
def test_later_epochs_reserve_no_more_memory_though_the_crop_is_set_anew(photo_pack, device):
    torch.cuda.empty_cache()
    loader, reserved = packfmt.torch.Loader(photo_pack, 10, device=device), []
    for epoch in range(12):
        loader.crop = packfmt.Resize((1024, 1024 - epoch))
        for batch in loader:
            batch["image"].sum().item()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] < 1.5 * reserved[2]


@pytest.mark.parametrize("device", ONE_GPU)
def test_without_pinning_a_cuda_graph_can_be_captured_in_the_loop(photo_pack, device):
    total = torch.zeros(1, device=device)
    for _ in packfmt.torch.Loader(photo_pack, 4, crop=CROP, device=device, pin_memory=False):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            total += 1
        graph.replay()
    assert total.item() == 15


@pytest.mark.parametrize("device", ONE_GPU)
def test_dali_works_with_the_asynchronous_allocator(photo_pack, device):
    pytest.importorskip("nvidia.dali")
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    assert run_python("-c", EPOCHS, photo_pack.path, "dali", device, "image", env=environment).startswith("cuda:0")


def test_the_gpus_way_to_crop_gives_the_same_pixels_on_the_cpu(photo_pack, monkeypatch):
    pytest.importorskip("nvidia.dali")
    by_region = list(packfmt.dali.Loader(photo_pack, 16, crop=CROP, device="cpu"))
    monkeypatch.setattr("packfmt.dali.decoder.DECODES_REGIONS", ())
    whole = list(packfmt.dali.Loader(photo_pack, 16, crop=CROP, device="cpu"))
    assert np.max([distance(a["image"], b["image"]) for a, b in zip(by_region, whole, strict=True)]) < 0.1


@pytest.mark.parametrize("device", DEVICES)
def test_dali_takes_large_images_a_few_at_a_time(photo_pack, monkeypatch, device):
    decoder = pytest.importorskip("packfmt.dali.decoder")
    at_once = list(packfmt.dali.Loader(photo_pack, 30, crop=CROP, device=device))
    largest = 3 * int((photo_pack.column("image.height") * photo_pack.column("image.width").astype(int)).max())
    run, decoded = decoder.DaliDecoder._run, []

    def counted(self, pipeline, plan, rows):
        decoded.append(3 * plan.sizes[rows].prod(axis=1).sum())
        run(self, pipeline, plan, rows)

    monkeypatch.setattr(decoder.DaliDecoder, "_run", counted)
    monkeypatch.setattr(decoder, "MOST_DECODED_BYTES", 2 * largest)
    in_parts = list(packfmt.dali.Loader(photo_pack, 30, crop=CROP, device=device))
    assert max(decoded) <= 3 * largest
    assert np.max([distance(a["image"].cpu(), b["image"].cpu()) for a, b in zip(at_once, in_parts, strict=True)]) < 0.1


@pytest.mark.parametrize("device", ONE_GPU)
def test_dalis_memory_is_bounded_and_given_back(tmp_path, device):
    pytest.importorskip("nvidia.dali")
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}) as writer:
        writer.write_batch({"image": [encoded(synthetic_image(0, 3000, 4000))] * 512})  # 9 GB in a batch
    free = [torch.cuda.mem_get_info()[0]]
    with packfmt.dali.Loader(tmp_path / "p", 256, crop=CROP, device=device) as loader:
        free += [torch.cuda.mem_get_info()[0] for _ in range(2) for _ in loader]
    assert free[0] - min(free) < 3 << 30
    assert free[0] - torch.cuda.mem_get_info()[0] < (free[0] - min(free)) / 2
