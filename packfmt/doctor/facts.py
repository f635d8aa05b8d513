"""What the system says about itself."""

import contextlib
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from packfmt import core
from packfmt.base import machine
from packfmt.reading.stored import StoredPack
from packfmt.storage.cache_dir import sizes_in, usual_limit
from packfmt.storage.paths import is_remote

if sys.platform != "win32":
    import resource

_NO_DRIVE = dict.fromkeys(("name", "model", "rotational", "read_ahead_kib"))


def machine_facts(path: str, root: Path = Path("/")) -> dict[str, Any]:
    """`root` is where /proc and /sys lie."""
    mount = machine.Mount("", path.partition(":")[0], "") if is_remote(path) else machine.mount_of(path, root)
    family = "store" if is_remote(path) else _family(mount)
    cpus = {"usable": machine.usable_cpus(root), "installed": os.cpu_count() or 1, "quota": machine.cpu_quota(root)}
    shared_memory = None
    with contextlib.suppress(OSError):
        shared_memory = shutil.disk_usage(root / "dev/shm").total
    return {
        "filesystem": {"type": mount.kind, "family": family, "mount_point": mount.point},
        "drive": dict(_NO_DRIVE) if is_remote(path) else _drive(path, mount.source, root),
        "cpus": cpus,
        "memory": {"usable": machine.usable_memory(root), "installed": machine.installed_memory()},
        "core": {"path": core.path(), "kernels": core.kernels, "turned_off": core.is_turned_off},
        "shm_bytes": shared_memory,
        "descriptor_limit": resource.getrlimit(resource.RLIMIT_NOFILE)[0] if sys.platform != "win32" else None,
    }


def cache_dir_facts(path: str, pack: StoredPack) -> dict[str, Any]:
    """For a loader that gives no cache_dir_size."""
    sizes = sizes_in(path)
    size = max(pack.contents.size, 1)
    existing = next(folder for folder in (Path(path), *Path(path).parents) if folder.exists())
    limit = usual_limit(str(existing), sum(sizes.values()))
    drive = machine.drive_of(machine.mount_of(path))
    return {
        "path": path,
        "bytes": sum(sizes.values()),
        "limit": limit,
        "share_held": sizes.get(pack.digest, 0) / size,
        "share_that_fits": min(limit / size, 1),
        "is_on_the_packs_drive": drive in {device.drive for device in pack.storage.devices()},
    }


def _family(mount: machine.Mount) -> str:
    if mount.is_network:
        return "network"
    if mount.kind.startswith("fuse"):
        return "fuse"
    return mount.kind if mount.kind in ("overlay", "tmpfs") else "local"


def _drive(path: str, source: str, root: Path) -> dict[str, Any]:
    device = os.stat(path).st_dev
    number = f"{os.major(device)}:{os.minor(device)}" if sys.platform != "win32" else "unknown"
    # A partition's queue is its parent's. Btrfs has a device number of its own, so try the mount's source too.
    starts = (root / "sys/dev/block" / number, root / "sys/class/block" / (os.path.basename(source) or "unknown"))
    devices = [start.resolve() for start in starts if start.exists()]
    found = [folder for device in devices for folder in (device, device.parent) if (folder / "queue").is_dir()]
    if not found:
        return dict(_NO_DRIVE)
    read_ahead = machine.read_text(found[0] / "queue/read_ahead_kb")
    return {
        "name": found[0].name,
        "model": machine.read_text(found[0] / "device/model") or None,
        "rotational": machine.read_text(found[0] / "queue/rotational") == "1",
        "read_ahead_kib": int(read_ahead) if read_ahead.isdigit() else None,
    }
