"""The commands that write: build, merge, copy, repair and extract."""

from collections.abc import Sequence
from typing import Any

import click
import numpy as np
from click import Choice, option

import packfmt
from packfmt.base.text import counted, quoted, size_text
from packfmt.building.forecast import Forecast
from packfmt.building.job import Summary
from packfmt.codecs.video.h264_encoder import DEFAULT_CRF, DEFAULT_GOP
from packfmt.fields import MediaField, Schema
from packfmt.reading.info import report_rows
from packfmt.sources.options import CODECS, KINDS
from packfmt.writing.assembler import WITHOUT_THE_CORE
from packfmt.writing.record_encoder import ANNOTATIONS

from .inspecting import say_findings
from .output import say, say_rows

overwrite = option("--overwrite", is_flag=True, help="Replace the pack at DST, in one step.")
_LONGEST_VALUE = 60


def pack_options(command: Any) -> Any:
    """Those of both build and merge."""
    options = [
        option("--gop", type=int, metavar="N", help=f"Frames from one key frame to the next. [default: {DEFAULT_GOP}]"),
        option("--crf", type=int, metavar="N", help=f"0 to 51; lower is better and larger. [default: {DEFAULT_CRF}]"),
        option("--compress", type=Choice(["zstd", "none"]), help="For rows. [default: zstd; none for arrays]"),
        option("--seed", type=int, metavar="N", help="For shuffling. [default: 0]"),
        option("--shard-size", metavar="SIZE", help="[default: 1GiB; a single shard for tensors]"),
        option("--memory", metavar="SIZE", default="2GiB", show_default=True, help="For the records being shuffled."),
        overwrite,
    ]
    for add_option in reversed(options):
        command = add_option(command)
    return command


@click.command()
@click.argument("src")
@click.argument("dst")
@option("--dry-run", is_flag=True, help="Say what a build would understand and make, and write nothing.")
@option("--kind", type=Choice(KINDS), help="Guessed from SRC, except frames.")
@option("--pattern", metavar="GLOB", help="Take only these files, such as 'img_*.jpg'.")
@option("--split", metavar="NAME|all|FILE", help="Which of several splits to take, or a file that lists the records.")
@option(
    "--field",
    "fields",
    metavar="NAME=TEMPLATE[:TYPE]",
    multiple=True,
    help="A file that each record has, as in depth='depth/{}.png'. The types are image, mask, video, frames, array, "
    "json, text and bytes. [default type: by the suffix]",
)
@option("--masks", metavar="DIR", help="Segmentation masks, named like their images or frames.")
@option("--mask-key", metavar="TEMPLATE", help="How an image's stem gives its mask's, as in '{}_photo={}_mask'.")
@option("--mask-colors", metavar="FILE", help="The class id of each colour or value in the masks, as in labelmap.txt.")
@option(
    "--flip-pairs", metavar="1-2,...|none", help="The keypoints that change places in a flip. [default: by their names]"
)
@option(
    "--yolo",
    metavar="SHAPE[,NAME...]",
    help="What a line holds: box, outline, oriented, pose2 or pose3, and further columns.",
)
@option("--instance-masks", is_flag=True, help="Keep a mask for each box, from COCO's or YOLO's outlines.")
@option("--side-files", is_flag=True, help="Make one record of a folder's files that share a name.")
@option(
    "--labels",
    metavar="FILE",
    multiple=True,
    help="A label list, COCO's JSON, YOLO's or VOC's folder, or a .npy array.",
)
@option("--encoding", metavar="NAME", help="Of text files, such as cp1251. [default: Unicode or cp1252]")
@option("--columns", metavar="NAMES", help="Names for columns without a header, such as path,start,end,label.")
@option("--key", metavar="TEMPLATE", help="The path made from a list's columns, such as '{id}_{time}.jpg'.")
@option("--label", metavar="COLUMN", help="The column that holds the class.")
@option("--label-separator", metavar="TEXT", help="What stands between several labels in one cell.")
@option("--classes", metavar="FILE|PACK", help="Number the classes as this list or pack does.")
@option("--group", is_flag=True, help="Join the rows of a list that name the same file.")
@option("--first-frame", type=int, metavar="N", help="The number that a list's column of frames gives to the first.")
@option(
    "--stack",
    metavar="NAME[=COLUMNS]",
    multiple=True,
    help="Join numeric columns into an array, as x=f0..f15, or into boxes, as boxes:xyxy=x1,y1,x2,y2.",
)
@option(
    "--types",
    metavar="NAME=TYPE,...",
    help="Read columns as int, float, bool or str, files as in --field, or boxes:FORMAT.",
)
@option("--decimal", type=Choice([".", ","]), help="The decimal mark, where it is ambiguous.")
@option("--delimiter", metavar="CHAR", help="Between cells, such as ':' or tab. [default: found in the file]")
@option("--max-side", type=int, metavar="N", help="Shrink images whose long side is above N.")
@option("--short-side", type=int, metavar="N", help="Shrink images whose short side is above N.")
@option("--quality", type=int, metavar="Q", help="Encode all images as JPEG of this quality. [where needed: 90]")
@option("--raw", metavar="HxW", help="Store pixels, resized to this.")
@option(
    "--interpolation",
    metavar="FIELD=HOW",
    multiple=True,
    help="Resize a field as nearest, bilinear, bicubic or lanczos. [default: bilinear; nearest for depth maps]",
)
@option("--apply-exif/--no-apply-exif", default=None, help="Give photos upright, as their EXIF says. [default: yes]")
@option("--annotations", type=Choice(ANNOTATIONS), help="What the boxes and masks of turned photos were drawn on.")
@option("--background", metavar="R,G,B", help="Shown under transparent pixels. [default: 255,255,255]")
@option("--keep-as-is", metavar="FIELDS", multiple=True, help="Fields that are not meant to follow their image.")
@option("--fps", type=float, metavar="F", help="Resample video files to this rate; for frames, record it.")
@option("--channels", type=int, metavar="N", help="Of images: 1 is grey, and 4 keeps alpha. [default: by the files]")
@option("--dtype", metavar="T", help="Of images (uint8, uint16, int16, float16, float32), bare numbers, or --stack.")
@option("--shape", metavar="S", help="Of one record of a bare binary file, such as 3,32,32.")
@option(
    "--shuffle/--no-shuffle",
    default=None,
    help="Store the records in a random order. [default: for images and videos, but not for tables and arrays]",
)
@option(
    "--codec",
    type=Choice(CODECS),
    help="h264 makes video small; tiles are lossless, and fast to crop. [default: files as they are; jpeg for video]",
)
@pack_options
@option("--append", is_flag=True, help="Add to the pack at DST, in one step.")
@option("--workers", type=int, metavar="N", help="[default: the usable CPUs]")
@option("--skip-bad", is_flag=True, help="Leave out the files and rows that cannot be used.")
@option("--part", metavar="I/N", help="Build only part I (from 0) of N, for `packfmt merge`.")
def build(src: str, dst: str, dry_run: bool, labels: tuple[str, ...], **options: Any) -> None:
    """Pack a folder, an archive, a table or an array.

    If it is stopped, the same command goes on from there.

    \b
    Examples:
      packfmt build photos/train train.pack
      packfmt build photos/val val.pack --classes train.pack
      packfmt build coco/val2017 val.pack --labels instances_val2017.json --dry-run
      packfmt build videos videos.pack --codec h264 --short-side 256
      packfmt build rows.csv rows.pack --stack x --label kind
    """
    if len(labels) > 1:
        raise click.UsageError("Give --labels once. Beside a folder of labels, a list of images goes after --split.")
    options["labels"] = next(iter(labels), None)
    given = {name: value for name, value in options.items() if value is not None}
    if dry_run:
        _say_forecast(dst, packfmt.build(src, dst, progress=True, dry_run=True, **given), options["skip_bad"])
    else:
        _say_summary(dst, packfmt.build(src, dst, progress=True, **given))


@click.command()
@click.argument("packs", metavar="PACK...", nargs=-1, required=True)
@click.argument("dst")
@option(
    "--shuffle/--no-shuffle",
    default=None,
    help="Store the records in a random order. [default: yes; for the parts of a build, as they were built]",
)
@option("--codec", type=Choice(CODECS), help="Encode the videos anew, or with tiles all images, masks and videos.")
@pack_options
def merge(packs: tuple[str, ...], dst: str, **options: Any) -> None:
    """Join packs, or the parts of a build, into one pack.

    \b
    Examples:
      packfmt merge part-0.pack part-1.pack train.pack
      packfmt merge sorted.pack shuffled.pack
      packfmt merge frames.pack small.pack --codec h264
      packfmt merge pngs.pack fast.pack --codec tiles
    """
    _say_summary(dst, packfmt.merge(packs, dst, progress=True, **options))


@click.command()
@click.argument("src")
@click.argument("dst")
@option("--spread", metavar="DIR", multiple=True, help="Put some of the shards in this folder on another disk.")
@overwrite
def copy(src: str, dst: str, spread: tuple[str, ...], overwrite: bool) -> None:
    """Copy a pack between folders, disks and object stores.

    Every file is read back and checked. If it is stopped, the same command goes on from there.

    \b
    Examples:
      packfmt copy train.pack s3://bucket/train.pack
      packfmt copy https://example.org/train.pack train.pack
      packfmt copy train.pack /disk1/train.pack --spread /disk2/train.shards
    """
    copied = packfmt.copy(src, dst, spread=spread, overwrite=overwrite, progress=True)
    verb = "Resumed and copied" if copied.resumed else "Copied"
    say(
        f"{verb} to {quoted(dst)}: {counted(copied.records, 'record')}, "
        f"{size_text(copied.size)} in {counted(copied.shards, 'shard')}, in {copied.seconds:.1f} s."
    )


@click.command()
@click.argument("pack")
@click.argument("dst")
def repair(pack: str, dst: str) -> None:
    """Write all that is sound in PACK to a new pack.

    The exit status is 1 if records were lost; DST is written all the same.

    \b
    Example:
      packfmt repair train.pack repaired.pack
    """
    findings = packfmt.repair(pack, dst, progress=True)
    say_findings(findings)
    lost = len(findings.damaged_records)
    say(f"Wrote {counted(findings.records - lost, 'sound record')} to {quoted(dst)}; {lost:,} lost.")
    raise SystemExit(1 if lost else 0)


@click.command()
@click.argument("pack")
@click.argument("folder", metavar="DIR")
def extract(pack: str, folder: str) -> None:
    """Give the files back, in a new or empty folder.

    \b
    Example:
      packfmt extract train.pack photos-again
    """
    say(f"Wrote {counted(packfmt.extract(pack, folder, progress=True), 'file')} to {quoted(folder)}.")


def _say_summary(dst: str, summary: Summary) -> None:
    say(
        f"{'Resumed and built' if summary.resumed else 'Built'} {quoted(dst)}: {_contents(summary)}, "
        f"{size_text(summary.size)} in {counted(summary.shards, 'shard')}, in {summary.seconds:.1f} s."
    )
    _say_details(summary)


def _say_forecast(dst: str, forecast: Forecast, skip_bad: bool) -> None:
    time = _duration(forecast.seconds)
    say(f"Would build {quoted(dst)}: {_contents(forecast)}, about {size_text(forecast.size)}, in about {time}.")
    rows = [("Fields", repr(Schema(forecast.schema)))]
    for record in forecast.first_records:
        rows.append(("First", ", ".join(f"{name}: {_shown(forecast, name, value)}" for name, value in record.items())))
    _say_details(forecast, rows)
    say("Only some records were tried, and nothing was written.")
    if forecast.report["skipped"] and not skip_bad:
        say("A build would fail at the files that cannot be used. Mend or remove them, or add --skip-bad.")


def _duration(seconds: float) -> str:
    if seconds > 90 * 60:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds > 120 else f"{max(seconds, 1):.0f} s"


def _contents(result: Summary | Forecast) -> str:
    classes = f" in {counted(len(result.classes), 'class', 'classes')}" if result.classes else ""
    return counted(result.records, "record") + classes


def _say_details(result: Summary | Forecast, own_rows: Sequence[tuple[str, str]] = ()) -> None:
    understood = [(heading.capitalize(), text) for heading, text in result.understood.items()]
    notes = [note for note in result.report["notes"] if note == WITHOUT_THE_CORE]  # the listing has printed the others
    say_rows([*understood, *own_rows, *report_rows({**result.report, "notes": notes})])


def _shown(forecast: Forecast, name: str, value: Any) -> str:
    if isinstance(forecast.schema[name], MediaField):
        return f"{value[1]}x{value[0]}"
    if isinstance(value, np.ndarray):
        value = (value.astype(float).round(3) if value.dtype.kind == "f" else value)[:_LONGEST_VALUE].tolist()
    if name in ("label", "box_label") and forecast.classes:
        value = _class_names(value, forecast.classes)
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def _class_names(value: Any, classes: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_class_names(one, classes) for one in value]
    return classes[value] if type(value) is int and 0 <= value < len(classes) else value
