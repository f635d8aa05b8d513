"""What the suites share: the datasets, made once in the work folder, and trials in processes of their own."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import av
import numpy as np
import PIL.Image
import psutil
from xxhash import xxh3_64_hexdigest

import packfmt
from benchmarks.environments import ROOT, python_for
from packfmt.base.properties import cached_property

VIDEOS, FRAMES = 900, 165
TURNS = 3


@dataclass
class Bench:
    work: Path
    disk: object
    photo_source: Path | None
    count: int
    frame_source: Path | None
    cifar_source: Path | None
    readers: list[str] | None
    seconds: float
    coco_source: Path | None = None
    video_source: Path | None = None

    def made(self, name, make, *inputs):
        """The folder that `make(folder)` fills, kept for as long as the inputs are the same."""
        folder = self.work / "data" / f"{name}-{xxh3_64_hexdigest(repr(inputs).encode())[:8]}"
        if not folder.exists():
            print(f"Making {name}", file=sys.stderr)
            shutil.rmtree(unfinished := folder.with_suffix(".unfinished"), ignore_errors=True)
            unfinished.mkdir(parents=True)
            make(unfinished)
            unfinished.rename(folder)
        return folder

    @cached_property
    def photos(self):
        if self.photo_source and any(path.is_dir() for path in self.photo_source.iterdir()):
            return self.photo_source

        def make(folder):
            files = _jpegs(self.photo_source) or [generated_jpeg(seed, 375, 500) for seed in range(100)]
            for number in range(self.count):
                (folder / f"{number % 200:03d}").mkdir(exist_ok=True)
                (folder / f"{number % 200:03d}/{number}.jpg").write_bytes(files[number % len(files)])

        return self.made("photos", make, self.photo_source, self.count)

    @cached_property
    def photo_mb(self):
        """Of the mean photo."""
        return np.mean([path.stat().st_size for path in self.photos.glob("*/**/*.*")]) / 1e6

    @cached_property
    def bursts(self):
        def make(folder):
            files = _jpegs(self.frame_source) or [generated_jpeg(seed, 240, 320, 30) for seed in range(FRAMES)]
            for video in range(VIDEOS):
                (burst := folder / f"{video % 10}/{video}").mkdir(parents=True)
                for number, data in enumerate(files):
                    (burst / f"{number:05d}.jpg").write_bytes(data)

        return self.made("bursts", make, self.frame_source)

    @cached_property
    def videos(self):
        def make(folder):
            for seed in range(4):
                write_panning_video(folder / f"{seed}.mp4", seed)

        return self.video_source or self.made("videos", make)

    def cifar(self, split, **options):
        return self.pack(self.cifar_source / split, **options)

    def pack(self, source, **options):
        return self.made("pack", lambda folder: packfmt.build(source, folder, **options), source, options)

    @property
    def small_photos(self):
        return self.pack(self.photos, kind="images", max_side=512, quality=90)

    def written_by(self, reader, source, **options):
        """The data in a peer's own format."""

        def make(folder):
            job = json.dumps({"source": str(source), "destination": str(folder), **options})
            command = [
                python_for(reader, self.work),
                "-m",
                "benchmarks.trial",
                f"readers.{reader}:write",
                job,
                "--call",
            ]
            result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
            if result.returncode:
                raise RuntimeError(f"{reader} could not write its data:\n{result.stderr[-3000:]}")

        return self.made(reader, make, source, options)

    def wants(self, reader):
        return not self.readers or reader in self.readers

    def trial(self, function, path, **options):
        return self.together(function, path, [options])[0]

    def warm_trial(self, function, path, **options):
        """A function for `in_turns`. It first brings the data into the page cache, which may have dropped some."""

        def run():
            fill_cache(path)
            return self.trial(function, path, **{"warm_up": 0.5, "seconds": self.seconds / 2, **options})

        return run

    def together(self, function, path, each):
        """Start a process for each set of options, and time them from one moment, once all have done their imports."""
        python = python_for(function.partition(":")[0].rpartition(".")[2], self.work)
        jobs = [json.dumps({"path": str(path), "seconds": self.seconds, **options}) for options in each]
        with open(self.work / "trial.log", "w+") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
            streams["env"] = os.environ | {"LITDATA_DISABLE_VERSION_CHECK": "1"}
            processes = [
                subprocess.Popen([python, "-m", "benchmarks.trial", function, job], cwd=ROOT, **streams) for job in jobs
            ]
            for process in processes:
                process.stdout.readline()
            for process in processes:
                process.stdin.close()
            peak = 0
            while any(process.poll() is None for process in processes):
                peak = max(peak, _memory(processes[0].pid))
                time.sleep(0.5)
            if any(process.returncode for process in processes):
                log.seek(0)
                raise RuntimeError(f"{function} failed:\n{log.read()[-3000:]}")
        return [{**json.loads(process.stdout.readline()), "memory": peak} for process in processes]


def in_turns(trials):
    """Run the trials one after another, several times over, since a machine's speed drifts.

    Each is a function that gives a dict of figures. The result has the median of each, under the trial's key.
    """
    turns = [{key: trial() for key, trial in trials.items()} for _ in range(TURNS)]
    return {key: {name: median(turn[key][name] for turn in turns) for name in turns[0][key]} for key in trials}


def fill_cache(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb") as file:
            while file.read(1 << 20):
                pass


def _memory(pid):
    """What a process and its workers hold, each page counted once, without the page cache."""
    total = 0
    try:
        for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            total += 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", text)))
    except (OSError, psutil.Error):
        pass
    return total


def _jpegs(folder):
    paths = sorted(folder.iterdir()) if folder else []
    return [path.read_bytes() for path in paths if os.path.splitext(path)[1].lower() in (".jpg", ".jpeg")]


def generated_jpeg(seed, height, width, quality=96):
    rng = np.random.default_rng(seed)
    smooth = PIL.Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8)).resize((width, height))
    buffer = io.BytesIO()
    grainy = (np.asarray(smooth) + rng.normal(0, 10, (height, width, 1))).clip(0, 255).astype(np.uint8)
    PIL.Image.fromarray(grainy).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def write_panning_video(path, seed):
    scene = np.asarray(PIL.Image.open(io.BytesIO(generated_jpeg(seed, 256, 640, 30))))
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", rate=30, height=256, width=340)
        for left in range(300):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(scene[:, left : left + 340].copy())))
        output.mux(stream.encode())
