"""The CPUs, memory and file systems that this process really has, inside a container or not."""

import ctypes
import math
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

_NETWORK = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "glusterfs", "9p", "afs", "wekafs", "virtiofs")
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def read_text(path: Path) -> str:
    """A kernel file's contents, or "" where there is no such file."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""


def _cgroup_folders(controller: str, root: Path) -> Iterator[Path]:
    """This process's cgroup and its ancestors, in version 1 or 2. A limit on any of them binds."""
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for folder in (relative, *relative.parents):
                yield root / "sys/fs/cgroup" / (controller if controllers else "") / folder


def cpu_quota(root: Path = Path("/")) -> float | None:
    """How many CPUs' worth of time the container allows, if it sets a limit."""
    quotas = []
    for folder in _cgroup_folders("cpu", root):
        quota, _, period = read_text(folder / "cpu.max").partition(" ")
        if not quota:
            quota, period = read_text(folder / "cpu.cfs_quota_us"), read_text(folder / "cpu.cfs_period_us")
        if quota.isdigit() and period.isdigit():
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def usable_cpus(root: Path = Path("/")) -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(allowed, math.ceil(cpu_quota(root) or allowed)))


def usable_memory(root: Path = Path("/")) -> int:
    limits = [
        read_text(folder / name)
        for folder in _cgroup_folders("memory", root)
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def return_freed_memory() -> None:
    """glibc keeps it for the thread that took it, where no other can use it."""
    if _malloc_trim:
        _malloc_trim(ctypes.c_size_t(0))


@dataclass(frozen=True)
class Mount:
    point: str
    kind: str
    source: str

    @property
    def is_network(self) -> bool:
        return self.kind.removeprefix("fuse.").startswith(_NETWORK)


def drive_of(mount: Mount, root: Path = Path("/")) -> str:
    """Equal for all mounts of one drive, such as its partitions and a container's volumes."""
    if not mount.source.startswith("/dev/"):
        return mount.point
    device = (root / "sys/class/block" / os.path.basename(os.path.realpath(mount.source))).resolve()
    return (device.parent if (device / "partition").exists() else device).name


def mount_of(path: str, root: Path = Path("/")) -> Mount:
    """The mount that holds a path."""
    path = os.path.realpath(path)
    found = Mount("/", "unknown", "")
    for line in read_text(root / "proc/self/mountinfo").splitlines():
        before, _, after = line.partition(" - ")
        point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), before.split(" ")[4])
        if (path + "/").startswith(point.rstrip("/") + "/") and len(point) >= len(found.point):
            found = Mount(point, *after.split(" ")[:2])
    return found
