"""What follows a clip, and all clips of a video, from the page cache: masks, robots' episodes and sliding windows."""

from itertools import chain, repeat

import av
import numpy as np
import PIL.Image
import PIL.ImageDraw

import packfmt
from benchmarks.bench import in_turns
from benchmarks.pixels.data import collage, some_photos
from benchmarks.suites.clips import many_of, small_videos
from packfmt.base.machine import usable_cpus

CAMERAS, STEPS, FUTURE = ("front", "wrist"), 300, 16
EPISODE_GOP = 2  # as LeRobot encodes


def run(bench):
    bursts = bench.made("masked-bursts", lambda folder: _write_bursts(some_photos(bench), folder), bench.photos)
    masked = many_of(bench, bench.pack(bursts / "frames", kind="frames", masks=bursts / "masks"))
    files = bench.made("episodes", lambda folder: _write_episodes(some_photos(bench), folder), bench.photos)
    episodes = bench.pack(files, side_files=True, codec="h264", gop=EPISODE_GOP, crf=30)
    videos = bench.pack(small_videos(bench), codec="h264")
    trials = {
        "masks": bench.warm_trial("suites.frames:clips", masked, fields=["video", "mask"]),
        "no masks": bench.warm_trial("suites.frames:clips", masked, fields=["video"]),
        "steps": bench.warm_trial("suites.frames:steps", episodes),
        "windows": bench.warm_trial("suites.frames:windows", videos),
        "once": bench.warm_trial("suites.frames:once", videos),
    }
    if bench.wants("torchcodec"):
        trials["peer"] = bench.warm_trial("readers.torchcodec:steps", files, workers=usable_cpus())
    results = in_turns(trials)
    for work, own, beside, other in (
        ("8 frames of 480p with masks, cropped to 384", "masks", "The same without masks", "no masks"),
        ("Every step of two cameras at 224, with 16 actions", "steps", "torchcodec on the files", "peer"),
        ("All windows of 16 frames in order, at 112", "windows", "Each frame once", "once"),
    ):
        rates = [results[name]["rate"] if name in results else None for name in (own, other)]
        cost = rates[1] and rates[1] / rates[0]
        yield {"Work": work, "Samples/s": rates[0], "Beside": beside, "Its samples/s": rates[1], "Times its cost": cost}


def clips(path, fields):
    return _sizes(
        path, 8, clip=packfmt.Clip(8), crop=packfmt.RandomResizedCrop(384, (0.36, 1), flip=True), fields=fields
    )


def steps(path):
    clip = packfmt.Clip(1, start="all", offsets={"action.npy": range(1, FUTURE + 1)})
    return _sizes(path, 64, clip=clip, crop=packfmt.RandomResizedCrop(224, (0.8, 1)))


def windows(path):
    return _sizes(path, 64, clip=packfmt.Clip(16, start="all"), crop=packfmt.CenterCrop(112, 128), shuffle=False)


def once(path):
    """It counts frames, of which a video has as many as windows."""
    sizes = _sizes(
        path, 16, clip=packfmt.Clip(16, start="all", step=16), crop=packfmt.CenterCrop(112, 128), shuffle=False
    )
    return lambda: (16 * size for size in sizes())


def _sizes(path, batch_size, **options):
    import packfmt.torch

    loader = packfmt.torch.Loader(path, batch_size, **options)
    return lambda: (len(batch["index"]) for batch in chain.from_iterable(repeat(loader)))


def _panning(photos, seed, count, height, width):
    scene = collage(photos, np.random.default_rng(seed), height // 2, width // 2 + count).resize(
        (width + 2 * count, height)
    )
    return (scene.crop((2 * at, 0, 2 * at + width, height)) for at in range(count))


def _write_bursts(photos, folder):
    """As DAVIS has them: JPEGs, and PNGs with a palette."""
    for video in range(32):
        for kind in ("frames", "masks"):
            (folder / kind / str(video)).mkdir(parents=True)
        for at, frame in enumerate(_panning(photos, video, 70, 480, 854)):
            frame.save(folder / f"frames/{video}/{at:05d}.jpg", quality=90)
            mask = PIL.Image.new("P", frame.size)
            mask.putpalette(range(256))
            for number in (1, 2):
                PIL.ImageDraw.Draw(mask).circle((250 * number + 2 * at, 200 + video), 70 * number, number)
            mask.save(folder / f"masks/{video}/{at:05d}.png", bits=8)


def _write_episodes(photos, folder):
    for episode in range(16):
        np.save(folder / f"{episode}.action.npy", np.random.default_rng(episode).random((STEPS, 14), np.float32))
        for number, camera in enumerate(CAMERAS):
            with av.open(str(folder / f"{episode}.{camera}.mp4"), "w") as output:
                options = {"g": str(EPISODE_GOP), "crf": "30"}
                stream = output.add_stream("libx264", rate=30, height=480, width=640, options=options)
                for frame in _panning(photos, 2 * episode + number, STEPS, 480, 640):
                    output.mux(stream.encode(av.VideoFrame.from_image(frame)))
                output.mux(stream.encode())
