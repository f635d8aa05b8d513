"""The size and the quality of video packs, against their sources."""

import math

import numpy as np

import packfmt
from packfmt.codecs.render.resizing import resized
from packfmt.codecs.video.files import opened_video

CODECS = {"H.264": {"codec": "h264"}, "H.264, `--crf 18`": {"codec": "h264", "crf": 18}, "JPEG frames": {}}


def run(bench):
    files, burst = bench.videos, next(bench.bursts.glob("*/*"))
    for name, options in CODECS.items():
        pack = packfmt.open(bench.pack(files, short_side=256, **options))
        qualities = [psnr(record["video"], file_frames(files / record["key"], record["video"])) for record in pack]
        yield row("Video files", name, pack, sum((files / key).stat().st_size for key in pack.column("key")), qualities)
    frames = packfmt.open(bench.pack(burst, kind="frames"))[0]["video"]
    pack = packfmt.open(bench.pack(burst, kind="frames", codec="h264"))
    size = sum(path.stat().st_size for path in burst.iterdir())
    yield row("A burst of JPEGs", "H.264", pack, size, [psnr(pack[0]["video"], frames)])


def row(source, stored_as, pack, size, qualities):
    return {
        "Source": source,
        "Stored as": stored_as,
        "MB": pack.info()["bytes"] / 1e6,
        "Times the source": pack.info()["bytes"] / size,
        "PSNR, median": float(np.median(qualities)),
        "PSNR, lowest": min(qualities),
    }


def file_frames(path, like):
    with open(path, "rb") as file, opened_video(file) as video:
        return [resized(frame.pixels, like.shape[1:3]).copy() for frame in video.frames()]


def psnr(found, expected):
    error = np.mean([np.mean((a.astype(np.float32) - b) ** 2) for a, b in zip(found, expected, strict=True)])
    return 10 * math.log10(255**2 / error) if error else math.inf
