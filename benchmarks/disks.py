"""The disk under test: the modelled one, or a folder on a real one."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import click

HDD = Path(__file__).parent / "hdd" / "hdd"


class RealDisk:
    read_aheads = (None,)

    def __init__(self, folder):
        self.root = Path(tempfile.mkdtemp(prefix="packfmt-benchmark-", dir=folder))
        self._source = None

    def place(self, source, gib=3):
        """Make a copy of `source` all that the benchmark has on the disk."""
        if self._source != (source, gib):
            self._empty(gib)
            shutil.copytree(source, self.root / "data")
            os.sync()
            self._source = (source, gib)
        return self.root / "data"

    def emptied(self, gib=3):
        """For a caller that fills the disk itself."""
        self._empty(gib)
        self._source = None
        return self.root

    def cold(self, read_ahead=None):
        """Drop the files from the page cache. Without root, inodes stay cached, which flatters small files."""
        os.sync()
        for path in filter(Path.is_file, self.root.rglob("*")):
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def bytes_read(self):
        return None

    def close(self):
        shutil.rmtree(self.root)

    def _empty(self, gib):
        shutil.rmtree(self.root)
        self.root.mkdir()


class ModelledDisk(RealDisk):
    """A 7200 rpm drive that streams 200 MB/s, under real ext4 and the real page cache. See hdd/hdd_model.c."""

    read_aheads = (128, 4096)

    def __init__(self, folder):
        self._folder, self.root, self._source = folder, folder / "mnt", None

    def cold(self, read_ahead=None):
        self._hdd("cold", READ_AHEAD_KB=str(read_ahead or 128))

    def bytes_read(self):
        return json.loads(self._hdd("stats"))["bytes_read"]

    def close(self):
        if (self._folder / "loop").exists():
            self._hdd("down")

    def _empty(self, gib):
        if os.geteuid():
            raise click.UsageError("The modelled disk needs root. Name a real one with --disk.")
        self.close()
        self._hdd("up", str(gib))
        self._hdd("fast")

    def _hdd(self, action, *more, **variables):
        command = ["bash", HDD, action, self._folder, *more]
        return subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.PIPE, text=True).stdout
