import importlib
import shutil
import sys
from pathlib import Path

import click

from benchmarks import report
from benchmarks.bench import Bench
from benchmarks.disks import ModelledDisk, RealDisk

SUITES = (
    "cold",
    "warm",
    "core",
    "gpu",
    "turned",
    "pixels",
    "recipes",
    "geometry",
    "pacing",
    "mixing",
    "disks",
    "stores",
    "ranks",
    "video",
    "clips",
    "frames",
    "compression",
    "samplers",
    "tensors",
    "scale",
    "columns",
    "building",
    "listing",
    "gil",
    "doctor",
    "accuracy",
)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path, resolve_path=True)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option(
    "--photos",
    type=FOLDER,
    help="JPEGs: class folders, taken as they are, or a flat folder to copy. [default: generated]",
)
@click.option("--count", default=20_000, show_default=True, help="How many copies to make of a flat folder's photos.")
@click.option("--frames", type=FOLDER, help="One video's frames, to copy. [default: generated]")
@click.option("--videos", type=FOLDER, help="Video files, some of them H.264 of 256 px. [default: generated]")
@click.option(
    "--cifar",
    type=click.Path(exists=True, path_type=Path, resolve_path=True),
    help="A folder or tar with train/ and test/.",
)
@click.option("--coco", type=FOLDER, help="A folder with val2017/ and annotations/. [default: generated]")
@click.option(
    "--disk", type=FOLDER, help="A folder on the disk to test. [default: the modelled disk, which needs root]"
)
@click.option(
    "--work", type=click.Path(path_type=Path, resolve_path=True), default="build/benchmarks", show_default=True
)
@click.option("--readers", help="Only these, with commas, such as packfmt,imagefolder,dali_files.")
@click.option("--seconds", default=15.0, show_default=True, help="A slow reader's epoch is cut short after this.")
@click.option("--docs", is_flag=True, help="Put the tables and the chart in docs/.")
def main(suites, photos, count, frames, videos, cifar, coco, disk, work, readers, seconds, docs):
    """Run SUITES, or all of them. The tables and a chart go to the work folder.

    \b
    Example:
      python -m benchmarks cold warm --photos /data/train --disk /data --readers packfmt,imagefolder,dali_files
    """
    work.mkdir(parents=True, exist_ok=True)
    drive = RealDisk(disk) if disk else ModelledDisk(work / "hdd")
    bench = Bench(work, drive, photos, count, frames, cifar, readers and readers.split(","), seconds, coco, videos)
    try:
        for name in suites or SUITES:
            if name == "accuracy" and not cifar:
                print("accuracy is left out: it needs --cifar", file=sys.stderr)
                continue
            if name == "stores" and not shutil.which("minio"):
                print("stores is left out: it needs MinIO", file=sys.stderr)
                continue
            if name == "gpu" and not shutil.which("nvidia-smi"):
                print("gpu is left out: it needs an NVIDIA GPU", file=sys.stderr)
                continue
            if name == "disks" and disk:
                print("disks is left out: it needs two modelled disks", file=sys.stderr)
                continue
            rows = list(importlib.import_module(f"benchmarks.suites.{name}").run(bench))
            print(f"\n{name}\n\n{report.save(name, rows, work, docs)}", flush=True)
    finally:
        drive.close()


main()
