"""Tests and times the GPU paths, and prints a report to paste. It needs no network, and skips what is missing."""

import importlib.metadata
import importlib.util
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import torch

import packfmt
from benchmarks.bench import ROOT, generated_jpeg
from packfmt.base.machine import usable_cpus

PACKAGES = re.compile(r"packfmt|torch|numpy|pillow|simplejpeg|nvidia-(dali|nvimgcodec|nvjpeg)-.*", re.I)
IMAGES, BATCH_SIZE = 2048, 128


def machine():
    gpus = [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]
    installed = {one.name: one.version for one in importlib.metadata.distributions() if PACKAGES.fullmatch(one.name)}
    yield f"- GPUs: {', '.join(gpus) or 'none'}; torch's CUDA: {torch.version.cuda}"
    yield f"- CPUs: {usable_cpus()} ({platform.machine()}); Python {platform.python_version()}"
    yield "- " + ", ".join(f"{name} {version}" for name, version in sorted(installed.items()))


def run_tests():
    """Gives pytest's summary, and whether nothing failed."""
    files = [f"tests/adapters/test_{name}.py" for name in ("gpu", "torch", "dali", "normalising", "bfloat16")]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-rfEs", "--tb=short", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return (done.stdout + done.stderr).strip(), done.returncode == 0


def rate(kind, pack, device, seconds):
    """Images a second and CPU milliseconds an image, from the second epoch on."""
    crop = packfmt.RandomResizedCrop(224, flip=True)
    with kind(pack, BATCH_SIZE, crop=crop, device=device, dtype=torch.float16, mean=0.45, std=0.25) as loader:

        def epoch():
            return sum(batch["image"][:, 0, 0, 0].float().cpu().numel() for batch in loader)  # waits for the device

        epoch()
        count, started, cpu = 0, time.perf_counter(), time.process_time()
        while time.perf_counter() - started < seconds:
            count += epoch()
        return count / (time.perf_counter() - started), 1000 * (time.process_time() - cpu) / count


def timings(pack, seconds):
    yield "| Loader | Device | Images/s | CPU ms an image |"
    yield "| --- | --- | --- | --- |"
    has_dali = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")
    for adapter, device in (("torch", "cpu"), ("torch", "cuda"), ("dali", "cuda")):
        if device == "cuda" and not torch.cuda.is_available():
            result = "skipped: no GPU |"
        elif adapter == "dali" and not has_dali:
            result = "skipped: no DALI |"
        else:
            result = "{:,.0f} | {:.2f}".format(*rate(getattr(packfmt, adapter).Loader, pack, device, seconds))
        yield f"| packfmt.{adapter} | {device} | {result} |"


@click.command(help=__doc__)
@click.option("--pack", type=click.Path(exists=True), help="Time this pack of images. [default: a generated one]")
@click.option("--seconds", default=5.0, show_default=True, help="For each timing.")
def main(pack, seconds):
    print("## packfmt's GPU check\n", *machine(), sep="\n", flush=True)
    summary, passed = run_tests()
    print(f"\n### Tests\n\n```\n{summary}\n```\n\n### A random resized crop to 224, from a warm cache\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        if not pack:
            files = [generated_jpeg(seed, 375, 500, 90) for seed in range(32)]
            with packfmt.Writer(pack := Path(folder) / "p", {"image": packfmt.Image()}) as writer:
                writer.write_batch({"image": files * (IMAGES // len(files))})
        for line in timings(packfmt.open(pack)[: 10 * IMAGES], seconds):
            print(line, flush=True)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
