"""A diagnosis in plain words."""

from typing import Any

from packfmt.base.text import counted, printable, size_text
from packfmt.loading.shuffle_quality import mixing_text


def report_text(report: dict[str, Any]) -> str:
    """What `packfmt doctor` prints for a diagnosis."""
    rows = _rows(report)
    lines = [f"{name:<{max(map(len, rows)) + 2}}{value}" for name, value in rows.items()]
    lines += ["", _verdict(report), f"This assumes {report['assumes']}, and a cold cache."]
    if mixing := report.get("mixing"):
        lines.append(f"With the default window and batches of {mixing['batch_size']}, {mixing_text(mixing)}.")
    if report.get("small_files"):
        lines.append("The files are too small to show the disk's streaming speed, so a pack may be read faster.")
    if report["advice"]:
        lines += ["", "What to do:"]
    for advice in report["advice"]:
        lines.append(f"- {advice['why']}")
        if advice["command"]:
            lines.append(f"    {advice['command']}")
    return "\n".join(map(printable, lines))


def comparison_rows(here: dict[str, Any], other: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Two diagnoses side by side. Raises KeyError, TypeError or ValueError if `other` is not one."""
    ours, theirs = _rows(here), _rows(other)
    return [(name, printable(value), printable(theirs.get(name, ""))) for name, value in ours.items()]


def _rows(report: dict[str, Any]) -> dict[str, str]:
    drive, cpus, memory, measured = (report[name] for name in ("drive", "cpus", "memory", "measured"))
    filesystem, forecast = report["filesystem"], report["forecast"]
    about = "about " if report.get("estimated_count") else ""
    parts = [drive["name"], drive["model"], "flagged " + ("rotational" if drive["rotational"] else "solid-state")]
    later = _rate(forecast["packed_later_epochs"])
    rows = {
        "Path": report["path"],
        "Data": f"a {report['kind']} of {about}{counted(report['samples'], 'sample')}, {size_text(report['bytes'])}",
        "File system": f"{filesystem['type']} ({filesystem['family']})",
        "Drive": ", ".join(filter(None, parts)) if drive["name"] else "not visible",
        "Read-ahead": "unknown" if drive["read_ahead_kib"] is None else f"{drive['read_ahead_kib']:,} KiB",
        "CPUs": f"{cpus['usable']} of {cpus['installed']}" + (f", quota {cpus['quota']:g}" if cpus["quota"] else ""),
        "Memory": f"{size_text(memory['usable'])} of {size_text(memory['installed'])}",
        "/dev/shm": "none" if report["shm_bytes"] is None else size_text(report["shm_bytes"]),
        "Descriptor limit": str(report["descriptor_limit"]),
        "Sequential reads": f"{measured['sequential_mb_per_second']:,.0f} MB/s",
        "Random reads": "{random_mb_per_second:,.1f} MB/s, {random_reads_per_second:,.0f} a second".format(**measured),
        "Decoding": _rate(measured["decode_samples_per_second"]),
        "Packs decode on": _path(report["core"]),
        "Bottleneck": report["bottleneck"],
        "Expect now": _rate(forecast["now"]),
        "After packing": _rate(forecast["packed"]),
        "Later epochs": f"{later}, with {report['cached_share']:.0%} of the pack cached",
    }
    if filesystem["family"] == "store":
        del rows["Drive"], rows["Read-ahead"]
        rows["First byte"] = f"{1000 * report['first_byte_seconds']:,.0f} ms"
    if report.get("disks", 1) > 1:
        rows["Spread over"] = f"{report['disks']} drives, which are read side by side"
    if cache := report.get("cache_dir"):
        rows["cache_dir"] = (
            f"{size_text(cache['bytes'])} used; it holds {cache['share_held']:.0%} of this pack, and the default size "
            f"of {size_text(cache['limit'])} has room for {cache['share_that_fits']:.0%}"
        )
    if report["kind"] == "pack":
        packed = rows.pop("After packing")
        if report["scattered"]:
            rows["After shuffling"] = packed
    return rows


def _path(core: dict[str, Any]) -> str:
    if core["kernels"]:
        return f"the compiled core ({core['kernels']})"
    return f"the reference path (the core is {'turned off' if core['turned_off'] else 'missing'})"


def _rate(rate: float | None) -> str:
    if rate is None:
        return "not measured"
    return f"{rate:,.0f} samples/s" if rate >= 10 else f"{rate:.1f} samples/s"


def _verdict(report: dict[str, Any]) -> str:
    measured = report["measured"]
    place = "store" if report["filesystem"]["family"] == "store" else "disk"
    disk, decode = _rate(measured["disk_samples_per_second"]), _rate(measured["decode_samples_per_second"])
    if report["bottleneck"] == "cpu":
        cpus = counted(report["cpus"]["usable"], "CPU")
        return f"The CPU limits loading: {cpus} can prepare {decode}, and the {place} could give {disk}."
    if report["bottleneck"] == "seeks":
        streams = f"{measured['sequential_mb_per_second']:,.0f} MB/s"
        return f"Seeks limit loading: the {place} streams {streams}, but shuffled reads get only {disk} from it."
    return f"The {place}'s bandwidth limits loading: it gives all that it can, which is {disk}."
