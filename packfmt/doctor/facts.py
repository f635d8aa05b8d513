"""What the system says about itself."""

import contextlib
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from packfmt import core
from packfmt.base.machine import cpu_quota, installed_memory, mount_of, read_text, usable_cpus, usable_memory

if sys.platform != "win32":
    import resource


def machine_facts(path: str, root: Path = Path("/")) -> dict[str, Any]:
    """`root` is where /proc and /sys lie."""
    mount = mount_of(path, root)
    family = "network" if mount.is_network else "fuse" if mount.kind.startswith("fuse") else mount.kind
    shared_memory = None
    with contextlib.suppress(OSError):
        shared_memory = shutil.disk_usage(root / "dev/shm").total
    return {
        "filesystem": {
            "type": mount.kind,
            "family": family if family in ("network", "fuse", "overlay", "tmpfs") else "local",
            "mount_point": mount.point,
        },
        "drive": _drive(path, mount.source, root),
        "cpus": {"usable": usable_cpus(root), "installed": os.cpu_count() or 1, "quota": cpu_quota(root)},
        "memory": {"usable": usable_memory(root), "installed": installed_memory()},
        "core": {"path": core.path(), "kernels": core.kernels, "turned_off": core.is_turned_off},
        "shm_bytes": shared_memory,
        "descriptor_limit": resource.getrlimit(resource.RLIMIT_NOFILE)[0] if sys.platform != "win32" else None,
    }


def _drive(path: str, source: str, root: Path) -> dict[str, Any]:
    device = os.stat(path).st_dev
    number = f"{os.major(device)}:{os.minor(device)}" if sys.platform != "win32" else "unknown"
    # A partition's queue is its parent's. Btrfs has a device number of its own, so try the mount's source too.
    starts = (root / "sys/dev/block" / number, root / "sys/class/block" / (os.path.basename(source) or "unknown"))
    found = [
        folder
        for start in starts
        if start.exists()
        for folder in (start.resolve(), start.resolve().parent)
        if (folder / "queue").is_dir()
    ]
    if not found:
        return dict.fromkeys(("name", "model", "rotational", "read_ahead_kib"))
    read_ahead = read_text(found[0] / "queue/read_ahead_kb")
    return {
        "name": found[0].name,
        "model": read_text(found[0] / "device/model") or None,
        "rotational": read_text(found[0] / "queue/rotational") == "1",
        "read_ahead_kib": int(read_ahead) if read_ahead.isdigit() else None,
    }
