"""Small datasets and tools that many tests use."""

import io
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tarfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import PIL.Image
import pytest
from click.testing import CliRunner

import packfmt
from packfmt import core
from packfmt.codecs.image import codec as images
from packfmt.storage.mapping import CachedPages
from packfmt_cli import main

REPOSITORY = Path(__file__).parents[2]
NEARLY_ALL = 0.9  # of what was put in the page cache, since the kernel may take pages back at any time
needs_the_gil = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="free-threaded Python frees memory in another way"
)
needs_simplejpeg = pytest.mark.skipif(sys.version_info >= (3, 14), reason="simplejpeg is not installed on this Python")
needs_core = pytest.mark.skipif(not core.kernels, reason="the compiled core is missing or turned off")


def synthetic_image(seed, height=40, width=56):
    """Smooth colours with some grain, like a photo."""
    rng = np.random.default_rng(seed)
    coarse = PIL.Image.fromarray(rng.integers(0, 256, (height // 16 + 3, width // 16 + 3, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), PIL.Image.Resampling.BICUBIC))
    return (smooth + rng.normal(0, 3, smooth.shape)).clip(0, 255).astype(np.uint8)


def encoded(pixels, kind="JPEG", **options):
    buffer = io.BytesIO()
    (pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)).save(buffer, kind, **options)
    return buffer.getvalue()


def jpeg(seed, height=40, width=56):
    return encoded(synthetic_image(seed, height, width), quality=90)


def turned(orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    return exif


def own_pipeline_images(pack, **decoding):
    """All of a pack's images, through `dali.Source` and DALI's decoder."""
    dali = pytest.importorskip("nvidia.dali")
    with packfmt.dali.Source(pack, len(pack), ["image"], shuffle=False) as source:
        with dali.Pipeline(len(pack), 1, None) as pipeline:
            pipeline.set_outputs(dali.fn.decoders.image(*source.outputs(), **decoding))
        return list(map(np.array, pipeline.run()[0]))


def pillow_rgb(data):
    return np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGB"))


def distance(first, second):
    assert np.shape(first) == np.shape(second)
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def write_files(root, files):
    """`files` maps names to contents. A list of names gets a different JPEG for each."""
    files = files if isinstance(files, dict) else {name: jpeg(seed) for seed, name in enumerate(files)}
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def tar_of(path, files):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path


def class_folders(root, count=60, classes=("cat", "dog", "eel")):
    files = {f"{classes[n % len(classes)]}/{n:03d}.jpg": jpeg(n, 40 + n % 7 * 9, 48 + n % 5 * 11) for n in range(count)}
    return write_files(root, files)


def files_in(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def number_pack(path, count, padding=200, **options):
    """Records that hold their own position."""
    with packfmt.Writer(
        path, {"n": int, "padding": bytes}, **{"shuffle": True, "compress": "none", **options}
    ) as writer:
        writer.write_batch({"n": np.arange(count), "padding": [bytes(padding + n % 50) for n in range(count)]})
    return packfmt.open(path)


def evicted_pack(path, count=2000, **options):
    """A pack of which nothing is in the page cache, and its one shard."""
    pack = number_pack(path, count, padding=8000, **options)
    (shard,) = path.glob("shard-*")
    evict(shard)
    return pack, shard


def evict(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_share(path) > 0.1:
        pytest.skip("this file system keeps everything in memory")


def cached_share(path):
    return CachedPages(str(path), 0, path.stat().st_size)._pages.mean()


def grey_frame(level, height=32, width=48):
    return np.full((height, width, 3), level, np.uint8)


def levels(frames):
    """Of grey frames, in tens."""
    return [round(frame.mean() / 10) for frame in frames]


def moving_frames(seed, count, height=32, width=48):
    """A camera that pans over a photo."""
    scene = synthetic_image(seed, height, width + 3 * count)
    return np.stack([scene[:, 3 * n : 3 * n + width] for n in range(count)])


def video_file(frames, container="mp4", codec="mpeg4", rate=10, stamps=None, bits=2e6):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container) as output:
        stream = output.add_stream(codec, rate=rate)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt, encoder.bit_rate = "yuvj420p" if codec == "mjpeg" else "yuv420p", int(bits)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = stamps[number] if stamps else number, Fraction(1, rate)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return buffer.getvalue()


def played(data):
    """The frames of a video's bytes, as FFmpeg converts them when it takes care."""
    how = av.video.reformatter.Interpolation
    careful = int(how.BILINEAR) | 0x2000 | 0x40000  # full chroma and accurate rounding, which old PyAVs do not name
    with av.open(io.BytesIO(data)) as container:
        return np.stack([frame.to_ndarray(format="rgb24", interpolation=careful) for frame in container.decode()])


def indices_of(batches):
    return [int(index) for batch in batches for index in batch["index"]]


def by_key(pack):
    return {record["key"]: record for record in pack}


def built(src, dst, **options):
    return packfmt.open(packfmt.build(src, dst, **options))


def watch_images(monkeypatch):
    """A list that gains each image file that a build decodes from now on."""
    prepared, prepare = [], images.prepare_image
    monkeypatch.setattr(images, "prepare_image", lambda data, *more: prepared.append(data) or prepare(data, *more))
    return prepared


def before_reads(monkeypatch, call):
    """Have `call(fd, offset, size)` run before each read of a pack's bytes, by Python or by the core."""

    def precede(owner, name, span):
        def read(fd, *arguments):
            call(fd, *span(*arguments))
            return real(fd, *arguments)

        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, read)

    precede(os, "pread", lambda size, offset: (offset, size))
    precede(os, "preadv", lambda buffers, offset, *_: (offset, len(buffers[0])))
    if core.kernels:
        precede(core.native, "read", lambda offsets, sizes, _: (offsets[0], offsets[-1] + sizes[-1] - offsets[0]))


def flip_bit(path, offset, bit=0):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1 << bit]))


def damage_record(path, number):
    """Flip a bit in a record's image, or in its first frame."""
    stored = next(iter(packfmt.open(path).raw(number).values()))
    data = stored[0] if isinstance(stored, list) else stored
    (shard,) = [shard for shard in Path(path).glob("shard-*") if data in shard.read_bytes()]
    flip_bit(shard, shard.read_bytes().index(data) + len(data) // 2)


def command(*arguments, status=0):
    """Run the command in this process, and give all that it printed."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def offered(*arguments):
    """The commands that a refused build prints, by what each is for, as a shell would split them."""
    found = re.findall(r"For ([^`]+?): `packfmt (build [^`]+)`", command("build", *arguments, status=1))
    return {reading: shlex.split(line) for reading, line in found}


def pasted(arguments):
    """The pack that one of those makes."""
    command(*arguments, "--overwrite")
    return packfmt.open(arguments[2])


def run_python(*arguments, with_errors=False, **options):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr if with_errors else result.stdout


def torchrun(processes):
    return ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", processes]


def scan(seed, dtype, channels, height=40, width=56):
    """Smooth bands with some grain, over most of what the dtype holds."""
    rng = np.random.default_rng(seed)
    y, x, band = np.ogrid[:height, :width, :channels]
    waves = np.sin(y / 9 + band + seed) * np.cos(x / 13 - band / 3) * 0.45 + rng.normal(
        0, 0.004, (height, width, channels)
    )
    low, high = (-900, 900) if np.dtype(dtype).kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return (low + (waves + 0.5) * (high - low)).astype(dtype)


def pack_of(path, schema, *records, **options):
    with packfmt.Writer(path, schema, **options) as writer:
        for record in records:
            writer.write(record)
    return packfmt.open(path)


def on_both_paths(monkeypatch, pack, batch_size, **options):
    """One batch from the core, which must make all of its images, and the same from the reference path."""
    loader = packfmt.Loader(pack, batch_size, **options)
    (fast,) = loader
    assert loader.stats().core_pictures and not loader.stats().plain_pictures
    with monkeypatch.context() as patch:
        patch.setattr(core, "kernels", None)
        (plain,) = packfmt.Loader(pack, batch_size, **options)
    return fast, plain
