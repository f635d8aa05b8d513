"""Shuffled, encoded bytes from two cold modelled disks, against one."""

import shutil

import packfmt
from benchmarks.disks import ModelledDisk
from benchmarks.suites.peers import photos_for


def run(bench):
    photos = photos_for(bench, "packfmt")
    halves = bench.made("halves", lambda folder: _halve(photos, folder), photos)
    cut = bench.made("shards", lambda folder: packfmt.merge(photos, folder, shard_size="256MiB"), photos)
    disks = bench.disk, ModelledDisk(bench.work / "hdd2")

    def speed(*packs):
        for disk in disks:
            disk.cold()
        result = bench.trial("suites.disks:read", ",".join(map(str, packs)), seconds=600)
        return {
            "MB/s": result["rate"] * bench.photo_mb,
            "First batch, s": result["first"],
            "Memory, MiB": result["memory"] >> 20,
        }

    def two_packs(*folders):
        return speed(*(shutil.copytree(halves / name, at / name) for name, at in zip("ab", folders, strict=True)))

    def one_pack(first, second):
        return speed(packfmt.copy(cut, first / "p", spread=[second / "p"] * (first != second)).path)

    try:
        for name, case in (("Two packs", two_packs), ("One pack, `copy --spread`", one_pack)):
            first, _ = (disk.emptied() for disk in disks)
            one, two = case(first, first), case(*(disk.emptied() for disk in disks))
            yield {"Data": name, "One disk, MB/s": one["MB/s"], "Two disks, MB/s": two["MB/s"]} | {
                "Times": two["MB/s"] / one["MB/s"],
                "First batch, s": two["First batch, s"],
                "Memory, MiB": two["Memory, MiB"],
            }
    finally:
        disks[1].close()


def read(path):
    loader = packfmt.Loader(packfmt.concat(path.split(",")), 64, decode=False)
    return lambda: (len(batch["index"]) for batch in loader)


def _halve(photos, folder):
    pack = packfmt.open(photos)
    for name, part in (("a", pack[: len(pack) // 2]), ("b", pack[len(pack) // 2 :])):
        with packfmt.Writer(folder / name, pack.schema, classes=pack.classes, shuffle=True) as writer:
            for number in range(len(part)):
                writer.write(part.raw(number))
