"""From the machine's limits and measurements to a forecast, the bottleneck, and what to do."""

import contextlib
import math
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from packfmt import core
from packfmt.base import machine
from packfmt.base.errors import PackError, UsageError, file_errors
from packfmt.base.text import GIB, MIB, quoted, size_text
from packfmt.doctor.folder_trials import measure_folder
from packfmt.doctor.measuring import Measured
from packfmt.doctor.pack_trials import measure_pack
from packfmt.loading.buffer.budget import cached_share
from packfmt.reading.manifests import StorageOptions, is_pack, open_storage
from packfmt.reading.pack import open_pack
from packfmt.reading.stored import StoredPack
from packfmt.storage.cache_dir import sizes_in, usual_limit
from packfmt.storage.paths import is_remote, local_path

Advice = tuple[str, str | None]
"""A reason, and a command to copy."""
if sys.platform != "win32":
    import resource

_NO_DRIVE = dict.fromkeys(("name", "model", "rotational", "read_ahead_kib"))


def diagnose(
    path: str | os.PathLike[str],
    *,
    storage_options: StorageOptions = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """What `packfmt doctor --json` prints. It only reads, and takes under 30 seconds."""
    location = open_storage(path, storage_options).location
    if not is_remote(path) and not os.path.isdir(location):
        raise PackError(f"{quoted(location)} is not a folder. Give a pack, or the folder with your data.")
    with file_errors(location):
        pack = open_pack(path, storage_options=storage_options) if is_remote(path) or is_pack(location) else None
        if cache_dir is not None and pack is None:
            raise UsageError(f"--cache-dir is for a pack, and {quoted(location)} is a plain folder. Leave it out.")
        facts = machine_facts(location)
        if pack is not None and cache_dir is not None:
            facts["cache_dir"] = cache_dir_facts(local_path(os.path.expanduser(cache_dir)), pack.selection.packs[0])
        threads = facts["cpus"]["usable"]
        measured = measure_folder(location, threads) if pack is None else measure_pack(pack, threads)
    return conclude(location, facts, measured)


def conclude(path: str, facts: dict[str, Any], measured: Measured) -> dict[str, Any]:
    decode_now, decode_packed = measured.decode_now or math.inf, measured.decode_packed or math.inf
    if decode_now <= measured.disk_now:
        bottleneck = "cpu"
    elif measured.disk_packed > 2 * measured.disk_now:
        bottleneck = "seeks"
    else:
        bottleneck = "bandwidth"
    cached = 0 if is_remote(path) else min(cached_share("auto", measured.size, GIB), 1)
    cached = max(cached, facts.get("cache_dir", {}).get("share_that_fits", 0))
    later = min(decode_packed, measured.disk_packed / (1 - cached) if cached < 1 else math.inf)
    advice = [*_data_advice(path, facts, measured, bottleneck), *_machine_advice(facts, measured.size)]
    return {
        "path": path,
        "kind": measured.kind,
        "samples": measured.samples,
        "bytes": measured.size,
        **measured.details,
        **facts,
        "measured": {
            "sequential_mb_per_second": measured.sequential_mb_s,
            "random_mb_per_second": measured.random_mb_s,
            "random_reads_per_second": measured.random_reads_s,
            "disk_samples_per_second": measured.disk_now,
            "decode_samples_per_second": measured.decode_now,
        },
        "forecast": {
            "now": min(measured.disk_now, decode_now),
            "packed": min(measured.disk_packed, decode_packed),
            "packed_later_epochs": None if math.isinf(later) else later,
        },
        "cached_share": cached,
        "bottleneck": bottleneck,
        "advice": [{"why": why, "command": command} for why, command in advice],
    }


def _data_advice(path: str, facts: dict[str, Any], measured: Measured, bottleneck: str) -> Iterator[Advice]:
    details = measured.details
    merge = f"packfmt merge {quoted(path)}"
    build = f"packfmt build SRC {quoted(path + '.small')}"
    if measured.kind == "folder":
        build = f"packfmt build {quoted(path)} {quoted(path + '.pack')}"
        yield "Pack the folder, so that it is read in large blocks and decoded faster.", build
    if details["media"] and facts["core"]["turned_off"]:
        yield "PACKFMT_CORE turns the compiled core off, which makes images load slowly.", "unset PACKFMT_CORE"
    elif details["media"] and not facts["core"]["kernels"]:
        yield f"The compiled core is missing, which makes images load slowly. {core.remedy()}", None
    if details.get("scattered"):
        cause = f"has {details['runs']:,} appended parts" if details.get("mixed") else "is not shuffled"
        why = f"The pack {cause}, so it is read in small blocks. Shuffle it once."
        yield why, f"{merge} {quoted(path + '.shuffled')}"
    elif details.get("lacks_seek_tables"):
        why = "The pack's JPEGs have no seek tables, with which crops decode faster. Merging adds them."
        yield why, f"{merge} {quoted(path + '.new')}"
    codec = details.get("video_codec")
    if codec == "jpeg" and bottleneck != "cpu":
        why = "As H.264, the videos take several times less room, and clips come faster from a disk."
        yield why, f"{merge} {quoted(path + '.h264')} --codec h264"
    if not codec and details["media"] and not details.get("small_files") and measured.size > 60_000 * measured.samples:
        why = "If you train on small crops, store smaller images: less to read and less to decode."
        yield why, f"{build} --max-side 512 --quality 90"
    if bottleneck == "cpu" and codec == "h264":
        yield "With an NVIDIA GPU, let it decode: use packfmt.dali.Source with streams=True.", None
    elif bottleneck == "cpu" and details["media"]:
        yield "With an NVIDIA GPU, let it decode: use packfmt.dali.Loader.", "pip install nvidia-dali-cuda120"


def _machine_advice(facts: dict[str, Any], size: int) -> Iterator[Advice]:
    cpus, memory, family = facts["cpus"], facts["memory"], facts["filesystem"]["family"]
    if cpus["usable"] < cpus["installed"]:
        why = f"This process may use {cpus['usable']} of {cpus['installed']} CPUs. In Docker or Slurm, ask for more."
        yield why, f"docker run --cpus {cpus['installed']} ..."
    if family != "store" and memory["usable"] < min(memory["installed"], 2 * size):
        limit = size_text(memory["usable"])
        why = f"The memory limit of {limit} counts the page cache too, so less of the data stays cached."
        yield why, f"docker run --memory {max(memory['installed'] // GIB, 1)}g ..."
    if family == "overlay":
        why = "The data lies in the container's own layers. Keep it on the host and mount it."
        yield why, "docker run -v /host/data:/data:ro ..."
    if family in ("network", "fuse"):
        why = f"Each file opened on this {family} file system costs a round trip."
        yield f"{why} A pack needs few; a local copy needs none.", None
    if family == "store" and "cache_dir" not in facts:
        yield "Each epoch fetches the pack again. Give the loader a `cache_dir` on a local SSD.", None
    if facts.get("cache_dir", {}).get("is_on_the_packs_drive"):
        yield "The cache_dir lies on the pack's own drive, where it gains nothing. Choose a faster one.", None
    if family == "tmpfs":
        yield "The data lies in memory, and counts against the memory limit.", None
    if facts["shm_bytes"] is not None and facts["shm_bytes"] < 512 * MIB:
        why = f"/dev/shm has {size_text(facts['shm_bytes'])}, too little for a DataLoader's workers."
        yield f"{why} packfmt's loaders need none.", "docker run --shm-size 8g ..."
    if 0 < (facts["descriptor_limit"] or 0) < 1024:
        yield "The descriptor limit is low for a DataLoader's workers. packfmt's loaders need few.", "ulimit -n 4096"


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
        "memory": {"usable": machine.usable_memory(root), "installed": psutil.virtual_memory().total},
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
        "share_held": sum(sizes.get(group.digest, 0) for group in pack.groups) / size,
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
